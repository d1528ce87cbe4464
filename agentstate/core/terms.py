"""Full-text search: the terms of a text, and tables of them that row-level security can search.

Text is split here rather than by PostgreSQL's parser, which keeps accents and cannot split Chinese
or Japanese. Those scripts are indexed by each character and each pair of neighbours.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

from django.db.models import BaseConstraint

from agentstate.core import prepared
from agentstate.core.policies import Policy

# These keep a document well under the 1 MiB that a tsvector may take.
MAX_TERMS = 5_000
MAX_TERM_LENGTH = 32
MAX_TEXT = 200_000

EVERYTHING = "!'!'"  # A query that all rows match.

_SETTING = "agentstate.search"
_UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_WORD = re.compile(f"([{_UNSPACED}]+)|(?:[^\\W_{_UNSPACED}]|[\u0300-\u036f])+")
_ASCII_WORD = re.compile(f"([a-z0-9]{{1,{MAX_TERM_LENGTH}}})[a-z0-9]*")
_ACCENT = re.compile("[\u0300-\u036f]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})


def terms(value: Any) -> list[str]:
    """The distinct terms in a text, or in the values of a JSON document."""
    text = " ".join(_texts(value))[:MAX_TEXT].casefold()
    if text.isascii():  # On every step's path, so the usual case is one call.
        return list(dict.fromkeys(_ASCII_WORD.findall(text)))[:MAX_TERMS]
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold().translate(_STROKED)
    found: dict[str, None] = {}
    for word in _WORD.finditer(unicodedata.normalize("NFC", bare)):
        if run := word[1]:
            found |= dict.fromkeys([*run, *map("".join, pairwise(run))])
        else:
            found[word[0][:MAX_TERM_LENGTH]] = None
    return list(islice(found, MAX_TERMS))


def spans(text: str, is_wanted: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
    """Where in the text the wanted terms stand."""
    for word in _WORD.finditer(text):
        if word[1]:
            yield from ((at, at + 1) for at in range(*word.span()) if is_wanted(text[at]))
        elif any(map(is_wanted, [word[0].lower()] if word[0].isascii() else terms(word[0]))):
            yield word.span()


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
    prepared.rows("SELECT set_config($1, $2, true)", _SETTING, tsquery)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)
