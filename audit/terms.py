"""Splits text into search terms, the same way for documents and for queries.

Done here rather than by PostgreSQL's parser, which keeps accents and cannot split Chinese or
Japanese. Those scripts are indexed by each character and each pair of neighbours.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

# These keep a document well under the 1 MiB that a tsvector may take.
MAX_TERMS = 5_000
MAX_TERM_LENGTH = 32
MAX_TEXT = 200_000

_UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
_WORD = re.compile(f"([{_UNSPACED}]+)|[^\\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")


def terms(value: Any) -> list[str]:
    """The distinct terms in a text, or in the values of a JSON document."""
    text = " ".join(_texts(value))[:MAX_TEXT].casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    found: dict[str, None] = {}
    for word in _WORD.finditer(text):
        if run := word[1]:
            found |= dict.fromkeys([*run, *map("".join, pairwise(run))])
        else:
            found[word[0][:MAX_TERM_LENGTH]] = None
    return list(islice(found, MAX_TERMS))


def all_of(wanted: list[str]) -> str:
    """A tsquery. Terms hold no quote or backslash, so no operator can come through."""
    return " & ".join(f"'{term}'" for term in wanted)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)
