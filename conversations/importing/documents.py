"""Reads a file's JSON documents one at a time, so that only the largest must fit in memory.

The standard library does the parsing: ijson's fast backend turns lone surrogates into "?".
"""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

from agentstate.conversations.importing.sharegpt import is_message
from agentstate.core import exact
from agentstate.core.refusals import Invalid

MAX_DOCUMENT = 256 * 2**20
CHUNK = 2**20

WRONG_KIND = (
    "This is not an export that can be read: give a JSON, JSONL or ZIP file of conversations."
)
_TREE_TOO_DEEP = (
    "it is too long a chat for LibreChat's recursive form. Export it with that turned off"
)
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_NEXT_LINE = re.compile(r"\n[\[{]")
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class Document:
    value: Any
    place: str  # Where in the file it starts.
    progress: float
    problem: str = ""
    file: str = ""  # Tells a ZIP's files apart.


class Reader:
    def __init__(self, file: IO[bytes], name: str, size: int) -> None:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        self.file, self.name, self.size = file, name, max(size, 1)
        self.stream = io.TextIOWrapper(file, encoding, "surrogatepass")
        self.text, self.at, self.line = "", 0, 1

    def documents(self) -> Iterator[Document]:
        try:
            if self._peek() not in {"[", "{"}:
                raise Invalid(WRONG_KIND)
            is_first = True
            while following := self._peek():
                found = self._list(is_first) if following == "[" else [self._line()]
                yield from (replace(document, file=self.name) for document in found)
                is_first = False
        except UnicodeError as error:
            raise Invalid(
                f"The file{self.name} is not UTF-8 or UTF-16 text. {WRONG_KIND}"
            ) from error

    def _list(self, is_first: bool) -> Iterator[Document]:
        """Read a JSON list, which holds either conversations or one conversation's messages."""
        first_line, place = self.line, self._place()
        self._move_to(self.at + 1)
        messages: list[Any] = []
        while (following := self._peek()) != "]":
            if following == ",":
                self._move_to(self.at + 1)
                continue
            if messages and following in {"[", ""}:
                yield Document(None, place, self._progress(), "it is cut off")
                return
            if (document := self._value()).problem:
                if self.line == first_line and (self._skip_line() or not is_first):
                    yield document
                    return
                # Nothing says where the next one begins.
                raise Invalid(
                    f"The file cannot be read from {document.place} on: {document.problem}."
                )
            if is_message(document.value) or (messages and isinstance(document.value, dict)):
                messages.append(document.value)
            else:
                yield document
        self._move_to(self.at + 1)
        if messages:
            yield Document(messages, place, self._progress())

    def _line(self) -> Document:
        if (document := self._value()).problem:
            self._skip_line()
        return document

    def _skip_line(self) -> bool:
        """Move to the next line that starts a document. Returns False if there is none."""
        while not (start := _NEXT_LINE.search(self.text, self.at)):
            self._move_to(max(self.at, len(self.text) - 1))
            if not self._read_more():
                self._move_to(len(self.text))
                return False
        self._move_to(start.start() + 1)
        return True

    def _place(self) -> str:
        return f"line {self.line}{self.name}"

    def _value(self) -> Document:
        place = self._place()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self.text) - 16 or error.msg.startswith("Unterminated")
                if is_cut and self._read_more():
                    continue
                problem = f"it is not valid JSON ({error.msg.removesuffix(' at').lower()})"
            except RecursionError:
                is_tree = '"messagesTree"' in self.text[self.at : self.at + 100_000]
                problem = _TREE_TOO_DEEP if is_tree else exact.TOO_DEEP
            except ValueError:
                problem = "it has a number that is too long"
            else:
                self._move_to(end)
                return Document(value, place, self._progress())
            return Document(None, place, self._progress(), problem)

    def _peek(self) -> str:
        while True:
            self._move_to(_SPACE.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def _read_more(self) -> bool:
        kept = len(self.text) - self.at
        if kept > MAX_DOCUMENT:
            limit = MAX_DOCUMENT // 2**20
            raise Invalid(f"The conversation at line {self.line} is larger than {limit} MiB.")
        # Doubling keeps the parsing of a large document linear.
        if more := self.stream.read(min(max(CHUNK, kept), MAX_DOCUMENT + 1 - kept)):
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def _move_to(self, at: int) -> None:
        self.line += self.text.count("\n", self.at, at)
        self.at = at

    def _progress(self) -> float:
        return min(1, self.file.tell() / self.size)
