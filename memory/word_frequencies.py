"""How common a text's words are in its own language, from wordfreq's lists for 42 languages.

The unit is the Zipf scale: at 6, a word is one in a thousand; at 3, one in a million.
"""

import math
import unicodedata
from collections.abc import Callable, Iterator

from agentstate.core import terms
from agentstate.memory import languages

UNLISTED = 3.0
EVERYDAY = 6.0
_LONGEST_CJK_WORD = 4

Frequency = Callable[[str], float]


def of_words(text: str) -> dict[str, float]:
    """Each word's Zipf frequency in the text's language, estimated where the lists lack it."""
    found = [*terms.WORD.finditer(unicodedata.normalize("NFC", text.casefold()))]
    spaced = [match[0] for match in found if not (match["cjk"] or match["unspaced"])]
    runs = [match[0] for match in found if match["cjk"]]
    frequency = _frequency_in(languages.of(text))
    words = [*spaced, *(word for run in runs for word in _split(run, frequency))]
    frequencies = {word: frequency(word) for word in words}
    letters = [word for word in words if word.isalpha()]
    listed = sum(frequencies[word] > UNLISTED for word in letters)
    if len(letters) > 3 and listed < len(letters) / 2:
        # In a language with no list, every word would seem rare. Only the long ones may be.
        frequencies |= {word: EVERYDAY for word in spaced if word.isalpha() and len(word) < 7}
    # The lists have no numbers. The more digits a number has, the more it says.
    return frequencies | {
        word: max(UNLISTED, 8.0 - len(word)) for word in frequencies if word.isdigit()
    }


def _split(run: str, frequency: Frequency) -> Iterator[str]:
    """Split text that has no spaces into the longest listed words. Two characters that are left
    over side by side count as a word too, since most names are written so."""
    start, left_over = 0, ""
    while start < len(run):
        options = (run[start : start + size] for size in range(_LONGEST_CJK_WORD, 0, -1))
        word = next((option for option in options if frequency(option) > UNLISTED), run[start])
        is_left_over = len(word) == 1 and frequency(word) < EVERYDAY
        if is_left_over and left_over:
            yield left_over + word
        yield word
        start, left_over = start + len(word), word if is_left_over else ""


def _frequency_in(language: str) -> Frequency:
    import wordfreq  # Of no use until something is forgotten or corrected.

    try:
        shares = wordfreq.get_frequency_dict(language, "small")
    except LookupError:
        shares = {}
    return lambda word: 9 + math.log10(shares[word]) if word in shares else UNLISTED
