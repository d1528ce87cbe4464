"""Which turns mention a fact, by the words that tell it from other talk. No model is asked.

It errs towards a mention: a turn that is wrongly taken out of recall can be put back.
"""

import math
import re
from dataclasses import dataclass
from typing import Self

from agentstate.core import terms
from agentstate.memory import snippets

# Words that frame a fact, rather than say what it is about.
_FRAMING = frozenset(
    snippets.stems(
        """user remember note forget please tell say said know think want need like love hate enjoy
        prefer favourite favorite live work name named call called go going went get got make made
        use take new old now just really very always usually often never still longer today day time
        year one own thing good true false yes hello hi thanks thank ok okay ll ve re m d don"""
    )
)
_NEGATIONS = {"no", "not", "never", "t", "longer"}
# A capital that does not begin a sentence; or a code, a date or an amount.
_NAME = re.compile(r"(?<![.!?\n])\s+\W?([^\W\d_]\w+)|\b(?=\w*\d)(\w{3,})")


@dataclass(frozen=True)
class Fact:
    """A fact's distinctive words, as the codes that snippets store."""

    words: frozenset[int]
    names: frozenset[int]  # Those of the words that say much even alone.
    differences: frozenset[int] = frozenset()  # If there are any, a mention has one of them.

    @classmethod
    def of(cls, text: str, corrected_to: str | None = None) -> Self:
        """The fact in a text. With `corrected_to`, only the part that is no longer true."""
        stems, differences = set(snippets.stems(text)), set()
        if corrected_to is not None:
            dropped = stems - set(snippets.stems(corrected_to))
            if _distinctive(dropped):
                stems = dropped
            elif dropped:
                differences = dropped
            elif _is_negated(text) == _is_negated(corrected_to):  # It only adds to it.
                stems = set()
        names = [code or word for word, code in _NAME.findall(text) if code or word[0].isupper()]
        words = _distinctive(stems)
        return cls(
            _codes(words), _codes(words & {*snippets.stems(" ".join(names))}), _codes(differences)
        )

    def is_in(self, codes: set[int]) -> bool:
        if self.differences and not self.differences & codes:
            return False
        if self.names and len(self.names & codes) >= _enough(self.names):
            return True
        return len(self.words & codes) >= max(_enough(self.words), 2 if self.names else 1)


def says_the_same(one: str, other: str) -> bool:
    """Whether two texts state one fact, as "I live in Bern" and "The user lives in Bern." do."""
    first, second = ({*snippets.stems(text)} - {"user", "rememb", "m"} for text in (one, other))
    return bool(first) and first == second and _is_negated(one) == _is_negated(other)


def _distinctive(stems: set[str]) -> set[str]:
    return {stem for stem in stems - _FRAMING if not (stem.isdigit() and len(stem) < 3)}


def _enough(codes: frozenset[int]) -> int:
    """A quarter of the words must match, or nearly every turn would mention a long note."""
    return math.ceil(len(codes) / 4)


def _codes(stems: set[str]) -> frozenset[int]:
    return frozenset(map(snippets.code_of, stems))


def _is_negated(text: str) -> bool:
    return bool(_NEGATIONS & {*terms.terms(text)})
