"""How common a text's words are in its own language, from wordfreq's lists for 42 languages.

The unit is the Zipf scale: at 6, a word is one in a thousand; at 3, one in a million.
"""

import functools
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentstate.core import terms

UNLISTED = 3.0
EVERYDAY = 6.0
_LONGEST_CJK_WORD = 4


class _Language(NamedTuple):
    """As arrays, all the languages take 10 MiB. As wordfreq caches them, they would take 150."""

    codes: NDArray  # Sorted.
    frequencies: NDArray

    def look_up(self, words: Sequence[str]) -> NDArray:
        wanted = _codes(words)
        places = np.searchsorted(self.codes, wanted) % len(self.codes)
        return np.where(self.codes[places] == wanted, self.frequencies[places], UNLISTED)


def of_words(text: str) -> dict[str, float]:
    """Each word's frequency, as far as it can be told."""
    found = [*terms.WORD.finditer(unicodedata.normalize("NFC", text.casefold()))]
    spaced = [match[0] for match in found if not (match["cjk"] or match["unspaced"])]
    runs = [match[0] for match in found if match["cjk"]]
    sample = [*spaced, *(run[at : at + 2] for run in runs for at in range(len(run)))]
    language = max(_languages(), key=lambda language: language.look_up(sample).sum())
    words = [*spaced, *(word for run in runs for word in _split(run, language))]
    frequencies = dict(zip(words, language.look_up(words).tolist(), strict=True))
    letters = [word for word in words if word.isalpha()]
    listed = sum(frequencies[word] > UNLISTED for word in letters)
    if len(letters) > 3 and listed < len(letters) / 2:
        # In a language with no list, every word would seem rare. Only the long ones may be.
        frequencies |= {word: EVERYDAY for word in spaced if word.isalpha() and len(word) < 7}
    # The lists have no numbers. The more digits a number has, the more it says.
    return frequencies | {
        word: max(UNLISTED, 8.0 - len(word)) for word in frequencies if word.isdigit()
    }


def _split(run: str, language: _Language) -> Iterator[str]:
    """Split text that has no spaces into the longest listed words. Two characters that are left
    over side by side count as a word too, since most names are written so."""
    start, left_over = 0, ""
    while start < len(run):
        options = [run[start : start + size] for size in range(_LONGEST_CJK_WORD, 0, -1)]
        listed = zip(options, language.look_up(options), strict=True)
        word, frequency = next((pair for pair in listed if pair[1] > UNLISTED), (run[start], 0))
        is_left_over = len(word) == 1 and frequency < EVERYDAY
        if is_left_over and left_over:
            yield left_over + word
        yield word
        start, left_over = start + len(word), word if is_left_over else ""


@functools.cache
def _languages() -> list[_Language]:
    import wordfreq  # Of no use until something is forgotten or corrected.

    languages = []
    for path in wordfreq.available_languages("small").values():
        bands = wordfreq.read_cBpack(
            path
        )  # Each band's words are a centibel rarer than the last's.
        codes = _codes([word for band in bands for word in band])
        frequencies = np.repeat(9 - np.arange(len(bands)) / 100, [*map(len, bands)])
        order = np.argsort(codes)
        languages.append(_Language(codes[order], frequencies[order].astype(np.float32)))
    return languages


def _codes(words: Sequence[str]) -> NDArray:
    return np.array([zlib.crc32(word.encode()) for word in words], np.uint32)
