"""Reading text and CSV files as people really save them."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile

import chardet
from chardet import EncodingEra

_DELIMITERS = ",;\t|"


def decode(content: bytes) -> str | None:
    """The text in a file, or None if it is not text."""
    sample = content.translate(None, b"\x1a\x1b")  # Neither Ctrl-Z nor colours make a file binary.
    found = chardet.detect(sample, encoding_era=EncodingEra.MODERN_WEB, max_bytes=len(sample) + 1)
    return content.decode(found["encoding"], "replace") if found["encoding"] else None


def rows(text: str) -> Iterator[list[str]]:
    """From the header on, trimmed, without empty rows. Raises csv.Error for a broken file."""
    return titles_and_rows(text)[1]


def titles_and_rows(text: str) -> tuple[list[str], Iterator[list[str]]]:
    """The lines above the header, and the `rows`."""
    text = text.rstrip("\x1a")
    delimiter = max(_DELIMITERS, key=lambda candidate: _shape(text, candidate)[::-1])
    width, _ = _shape(text, delimiter)

    def is_title(row: list[str]) -> bool:
        """True for a row with one filled cell. ",Amount" is a header whose first column has no
        name.
        """
        return sum(map(bool, row)) < min(width, 2) and not (width == len(row) == 2 and not row[0])

    titles = ["".join(row) for row in takewhile(is_title, _split(text, delimiter))]
    return titles, dropwhile(is_title, _split(text, delimiter))


def _shape(text: str, delimiter: str) -> tuple[int, int]:
    """The usual number of columns with this delimiter, and how many of the first rows have it."""
    widths = Counter(len(row) for row in islice(_split(text[:100_000], delimiter), 50))
    return max(((w, n) for w, n in widths.items() if w > 1), key=lambda s: s[::-1], default=(1, 0))


def _split(text: str, delimiter: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    trimmed = ([cell.strip() for cell in row] for row in reader)
    return (row for row in trimmed if any(row) and not row[0].lower().startswith(("sep=", "```")))
