"""Takes secrets out of text, in the spellings in which programs usually pass them on."""

import base64
import json
import re
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, quote_plus

MAX_IN_LOGS = 20_000  # Spellings.


class Redactor:
    def __init__(self, most: int | None = None) -> None:
        """`most` limits how many spellings are kept. The oldest are dropped first."""
        self._labels: dict[str, str] = {}
        self._most = most

    def add(self, value: str, label: str) -> None:
        for spelling in _spellings(value):
            self._labels.pop(spelling, None)
            self._labels[spelling] = label
        while self._most and len(self._labels) > self._most:
            del self._labels[next(iter(self._labels))]

    def redact(self, value: Any) -> Any:
        """A copy of text, of bytes or of a JSON value, with a label in each secret's place."""
        match value:
            case _ if not self._labels:
                return value
            case str():
                return self._in_text(value)
            case bytes():
                text = self._in_text(value.decode("utf-8", "surrogateescape"))
                return text.encode("utf-8", "surrogateescape")
            case dict():
                return {self.redact(key): self.redact(item) for key, item in value.items()}
            case list():
                return [self.redact(item) for item in value]
        return value

    def _in_text(self, text: str) -> str:
        labels = self._labels.copy()  # Another thread may add to them.
        present = sorted((label for label in labels if label in text), key=len, reverse=True)
        if not present:
            return text
        return re.sub("|".join(map(re.escape, present)), lambda found: labels[found[0]], text)


for_logs = Redactor(MAX_IN_LOGS)
_adding = threading.Lock()


def keep_out_of_logs(value: str, label: str) -> None:
    with _adding:
        for_logs.add(value, label)


def _spellings(value: str) -> Iterator[str]:
    yield value
    yield from (json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    yield repr(value)[1:-1]
    data = value.encode("utf-8", "replace")
    yield from (quote(data), quote(data, safe=""), quote_plus(data))
    if len(data) >= 8:
        # As in a Basic header, where it may begin at any of three offsets in a group of bytes.
        for offset, skipped in enumerate([0, 2, 3]):
            whole = (offset + len(data)) * 4 // 3
            yield base64.b64encode(bytes(offset) + data).decode()[skipped:whole]
