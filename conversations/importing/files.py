"""Reads a file's JSON documents one at a time, so that only the largest must fit in memory.

The standard library does the parsing: ijson's fast backend turns lone surrogates into "?".
"""

import errno
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from agentstate.core import exact
from agentstate.core.refusals import Invalid

MAX_FILE = 4 * 2**30
MAX_UNPACKED = 8 * 2**30
MAX_PACKING = 200  # Exports shrink to about a tenth. Only a bomb shrinks this much.
MAX_DOCUMENT = 256 * 2**20
CHUNK = 2**20

WRONG_KIND = (
    "This is not an export that can be read: give a JSON, JSONL or ZIP file of conversations."
)
_EXPORTED = re.compile(r"(^|/)conversations([-_]\d+)?\.jsonl?$", re.IGNORECASE)
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, KeyError, NotImplementedError, OverflowError, ValueError),
)
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class Document:
    value: Any
    place: str  # Where in the file it starts.
    progress: float
    problem: str = ""


def documents(file: IO[bytes], size: int) -> Iterator[Document]:
    """Raises Invalid where the rest of the file cannot be read."""
    if size > MAX_FILE:
        raise Invalid(f"A file to import has at most {MAX_FILE // 2**30} GiB.")
    is_zip = file.read(4) in {b"PK\x03\x04", b"PK\x05\x06"}
    file.seek(0)
    if not is_zip:
        yield from _Reader(file, "", 0, size).documents()
        return
    with opened_zip(file, "The ZIP file is damaged or incomplete") as archive:
        members, done = _members(archive), 0
        total = sum(member.file_size for member in members)
        for member in members:
            with archive.open(member) as unpacked:  # It stops at the size that it declared.
                yield from _Reader(unpacked, f" of {member.filename}", done, total).documents()
            done += member.file_size


@contextmanager
def opened_zip(file: IO[bytes], refusal: str) -> Iterator[zipfile.ZipFile]:
    """Open a ZIP file, and turn the many exceptions that a damaged one raises into `Invalid`."""
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except _DAMAGE as error:
        raise Invalid(f"{refusal}: {error}.") from error
    except OSError as error:
        if type(error) is OSError and error.errno in {None, errno.EINVAL}:  # Not the storage's.
            raise Invalid(f"{refusal}: {error}.") from error
        raise


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    listed = [m for m in archive.infolist() if not re.search(r"(^|/)(__MACOSX/|\.)", m.filename)]
    members = [member for member in listed if _EXPORTED.search(member.filename)] or [
        member for member in listed if member.filename.lower().endswith((".json", ".jsonl"))
    ]
    if not members:
        raise Invalid("The ZIP file has no conversations.json in it.")
    if any(member.flag_bits & 1 for member in members):
        raise Invalid("The ZIP file has a password. Unpack it, and import what is inside.")
    unpacked, packed = (sum(getattr(m, n) for m in members) for n in ("file_size", "compress_size"))
    if unpacked > min(MAX_UNPACKED, max(64 * 2**20, packed * MAX_PACKING)):
        raise Invalid(
            f"The ZIP file unpacks to {unpacked // 2**20:,} MiB. The limit is "
            f"{MAX_UNPACKED // 2**30} GiB, and {MAX_PACKING} times its packed size."
        )
    return sorted(members, key=lambda member: member.filename)


class _Reader:
    def __init__(self, file: IO[bytes], name: str, done: int, total: int) -> None:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        self.file, self.name, self.done, self.total = file, name, done, max(total, 1)
        self.stream = io.TextIOWrapper(file, encoding, "surrogatepass")
        self.text, self.at, self.line = "", 0, 1

    def documents(self) -> Iterator[Document]:
        try:
            if self._peek() not in {"[", "{"}:
                raise Invalid(WRONG_KIND)
            while following := self._peek():
                yield from self._list() if following == "[" else [self._line()]
        except UnicodeError as error:
            raise Invalid(
                f"The file{self.name} is not UTF-8 or UTF-16 text. {WRONG_KIND}"
            ) from error

    def _list(self) -> Iterator[Document]:
        self._move_to(self.at + 1)
        messages: list[Any] = []
        while (following := self._peek()) != "]":
            if following == ",":
                self._move_to(self.at + 1)
                continue
            document = self._value()
            if document.problem:  # Nothing says where the next one begins.
                raise Invalid(
                    f"The file cannot be read from {document.place} on: {document.problem}."
                )
            if isinstance(document.value, dict) and "role" in document.value:
                messages.append(document.value)  # The list itself is one conversation.
            else:
                yield document
        self._move_to(self.at + 1)
        if messages:
            yield Document(messages, document.place, document.progress)

    def _line(self) -> Document:
        document = self._value()
        while document.problem:  # Skip to the next line that starts one.
            if (start := self.text.find("\n{", self.at)) >= 0:
                self._move_to(start + 1)
                break
            self._move_to(max(self.at, len(self.text) - 1))
            if not self._read_more():
                self._move_to(len(self.text))
                break
        return document

    def _value(self) -> Document:
        place = f"line {self.line}{self.name}"
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self.text) - 16 or error.msg.startswith("Unterminated")
                if is_cut and self._read_more():
                    continue
                problem = f"it is not valid JSON ({error.msg.removesuffix(' at').lower()})"
            except RecursionError:
                problem = exact.TOO_DEEP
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
        return min(1, (self.done + self.file.tell()) / self.total)
