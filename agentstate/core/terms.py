"""Full-text search: the terms of a text, and tables of them that row-level security can search.

Text is split here rather than by PostgreSQL's parser, which keeps accents and cannot split scripts
that have no spaces. Those are indexed by short runs of neighbouring characters. A change to how
text is split needs a migration that indexes again what is stored.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import regex
from django.db.models import BaseConstraint

from agentstate.core import database
from agentstate.core.policies import Policy

# These keep a document under the 1 MiB that a tsvector may take.
MAX_TERMS = 5_000
MAX_TERM_LENGTH = 32
MAX_GRAMS = 10_000
MAX_TEXT = 200_000

EVERYTHING = "!'!'"  # A query that all rows match.

_SETTING = "agentstate.search"
_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_THAI_LAO_MYANMAR_KHMER = "\u0e01-\u0eff\u1000-\u1049\u1780-\u17d3"
_UNSPACED = _CJK + _THAI_LAO_MYANMAR_KHMER
# Marks that writers add or leave out as they like: accents, Hebrew's and Arabic's vowels, and
# joiners. In the scripts of India and South-East Asia, a mark is part of the spelling.
_OPTIONAL = (
    "\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\u06d6-\u06ed\u200c\u200d\u20d0-\u20ff\ufe00-\ufe0f"
)
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
WORD = regex.compile(
    rf"(?V1)(?P<cjk>[{_CJK}]+)|(?P<unspaced>[{_THAI_LAO_MYANMAR_KHMER}]+)"
    rf"|{_LETTER}[{_LETTER}\p{{M}}{_OPTIONAL}]*"
)
_CLUSTER = regex.compile(r".\p{M}{0,3}")
_ASCII_WORD = re.compile(f"([a-z0-9]{{1,{MAX_TERM_LENGTH}}})[a-z0-9]*")
_OPTIONAL_MARK = re.compile(f"[{_OPTIONAL}]")
_SAME_LETTER = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"}
    # Arabic's alif, ya, ta marbuta and kaf, which each have several spellings.
    | {"\u0671": "\u0627", "\u0649": "\u064a", "\u06cc": "\u064a"}
    | {"\u0629": "\u0647", "\u06a9": "\u0643"}
)


def terms(value: Any, *, is_query: bool = False) -> list[str]:
    """The distinct terms in a text, or in the values of a JSON document."""
    text = " ".join(_texts(value))[:MAX_TEXT].casefold()
    if text.isascii():  # On every step's path, so the usual case is one call.
        return list(dict.fromkeys(_ASCII_WORD.findall(text)))[:MAX_TERMS]
    bare = _OPTIONAL_MARK.sub("", unicodedata.normalize("NFKD", text)).casefold()
    words: dict[str, None] = {}
    grams: dict[str, None] = {}
    for word in WORD.finditer(unicodedata.normalize("NFC", bare.translate(_SAME_LETTER))):
        if word["cjk"]:
            grams |= dict.fromkeys(_grams([*word[0]], 1, 2))
        elif word["unspaced"]:
            grams |= dict.fromkeys(_letter_grams(word[0], is_query))
        else:
            words[word[0][:MAX_TERM_LENGTH]] = None
    return [*islice(words, MAX_TERMS), *islice(grams, MAX_GRAMS)]


def policies(table: str, visible: str) -> list[BaseConstraint]:
    """For a table with a `terms` column.

    PostgreSQL will not use an index for a query's `@@` under row-level security, but it trusts a
    policy's. So the search is in the policy: the table shows the rows that match `search_for`.
    """
    matches = f"terms @@ nullif(current_setting('{_SETTING}', true), '')::tsquery"
    return [
        Policy(visible, name=f"{table}_write", command="INSERT"),
        Policy(f"{visible} AND {matches}", name=f"{table}_search"),
    ]


def query(wanted: Iterable[str], *, joined_by: str = "&") -> str:
    """Join terms into a tsquery. A term has no quote or backslash, so it injects nothing."""
    return f" {joined_by} ".join(f"'{term}'" for term in wanted)


def search_for(tsquery: str) -> None:
    """Make search tables show the matching rows, until the next search or the commit."""
    database.execute("SELECT set_config(%s, %s, true)", [_SETTING, tsquery])


def _letter_grams(run: str, is_query: bool) -> Iterator[str]:
    """Letter n-grams of a run. A query uses only its longest, since short ones match too much."""
    clusters = _CLUSTER.findall(run)
    if is_query:
        return _grams(clusters, min(3, len(clusters)))
    # One letter is a word only if it has a vowel or a tone on it.
    singles = (cluster for cluster in clusters if len(cluster) > 1 or len(clusters) == 1)
    return chain(singles, _grams(clusters, 2, 3))


def _grams(units: list[str], *sizes: int) -> Iterator[str]:
    starts = range(len(units))
    return ("".join(units[at : at + n]) for at in starts for n in sizes if at + n <= len(units))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)
