"""A search query: its words in all their forms, and where they occur in a text.

The forms are made here rather than indexed, because a prefix search would read the whole index.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache

import snowballstemmer

from agentstate.core import terms

MAX_LENGTH = 1000
MAX_TERMS = 48
SHORTEST_PART = 3

_ENDINGS = ("", "s", "es", "ed", "ing")
_ARABIC = re.compile("[\u0621-\u064a]{3,}")
# "The", alone and after "and", "in" and "for". Arabic joins them to the word.
_ARTICLES = ("\u0627\u0644", "\u0648\u0627\u0644", "\u0628\u0627\u0644", "\u0644\u0644")


class TextQuery:
    def __init__(self, text: str) -> None:
        self.text = text = text[:MAX_LENGTH]
        asked = terms.terms(text, is_query=True)[:MAX_TERMS]
        self.words = {term: _forms(term) for term in asked}
        self._forms = {form for forms in self.words.values() for form in forms}
        runs = {word[0] for word in terms.WORD.finditer(text) if word.lastgroup}
        self._runs = re.compile("|".join(sorted(runs, key=len, reverse=True)) or "(?!)")

    def __bool__(self) -> bool:
        return bool(self.words)

    def tsquery(self, *also: list[str], but: Collection[str] = ()) -> str:
        """A tsquery for texts that have each word in some form, and one term from each list in
        `also`.
        """
        choices = [*(sorted(forms) for word, forms in self.words.items() if word not in but), *also]
        return " & ".join(f"({terms.query(any_of, joined_by='|')})" for any_of in choices)

    @property
    def parts(self) -> list[str]:
        """The words that are long enough to be looked for inside others."""
        return [word for word in self.words if len(word) >= SHORTEST_PART]

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the words occur in the text.

        If a word is absent, the longer words that contain it.
        """
        whole = {*terms.terms(text)}
        parts = [part for part in self.parts if self.words[part].isdisjoint(whole)]
        for word in terms.WORD.finditer(text):
            if word.lastgroup:  # Its script has no spaces.
                yield from (run.span() for run in self._runs.finditer(text, *word.span()))
            elif any(
                term in self._forms or any(part in term for part in parts)
                for term in _terms_of(word[0])
            ):
                yield word.span()

    def pieces(self, text: str) -> Iterator[tuple[str, bool]]:
        """Split the text into pieces, each with whether it is a match."""
        done = 0
        for start, end in self.spans(text):
            yield from [(text[done:start], False), (text[start:end], True)]
            done = end
        yield text[done:], False


@lru_cache(maxsize=50_000)
def stem(term: str) -> str:
    # A stemmer keeps state, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(term)) if term.isascii() else term


def _terms_of(word: str) -> list[str]:
    return [word.lower()] if word.isascii() else terms.terms(word)


def _forms(word: str) -> set[str]:
    if _ARABIC.fullmatch(word):
        cut = {word.removeprefix(article) for article in _ARTICLES}
        bare = min((stem for stem in cut if len(stem) > 2), key=len, default=word)
        return {word, bare, *(article + bare for article in _ARTICLES)}
    if len(word) < 3 or not (word.isascii() and word.isalpha()):
        return {word}
    # Every way to spell it with another ending, of which the stemmer keeps the real ones.
    cut = {word.removesuffix(ending) for ending in _ENDINGS} - {""}
    roots = {stem for root in cut for stem in (root, root[:-1], root + root[-1], root + "e")}
    roots |= {root[:-1] + {"y": "i", "i": "y"}[root[-1]] for root in cut if root[-1] in "yi"}
    spellings = {root + ending for root in roots for ending in _ENDINGS}
    return {form for form in spellings if stem(form) == stem(word)}
