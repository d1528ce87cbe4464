"""Finds the documents in a file, which may be a ZIP, or a ZIP of ZIPs."""

import errno
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

from agentstate.conversations.importing.documents import Document, Reader
from agentstate.core.refusals import Invalid

MAX_FILE = 4 * 2**30
MAX_UNPACKED = 8 * 2**30
MAX_PACKING = 200  # Exports shrink to about a tenth. Only a bomb shrinks this much.
NAMED = 5  # How many of the files that were not read are named.

_EXPORTED = re.compile(
    r"(^|/)(conversations([-_]\d+)?\.jsonl?|(memories|out-of-recall)\.jsonl)$", re.IGNORECASE
)
_DAMAGED = "The ZIP file is damaged or incomplete"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, KeyError, NotImplementedError, OverflowError, ValueError),
)

Members = list[zipfile.ZipInfo]


def documents(
    file: IO[bytes], size: int, note: Callable[[str], object] = str
) -> Iterator[Document]:
    """The documents in a file.

    Skipped files go to `note`. Raises Invalid if the rest is unreadable.
    """
    if size > MAX_FILE:
        raise Invalid(f"A file to import has at most {MAX_FILE // 2**30} GiB.")
    is_zip = file.read(4) in {b"PK\x03\x04", b"PK\x05\x06"}
    file.seek(0)
    if not is_zip:
        yield from Reader(file, "", size).documents()
        return
    unpacker = _Unpacker(limit=min(MAX_UNPACKED, max(64 * 2**20, size * MAX_PACKING)))
    with opened_zip(file, _DAMAGED) as archive:
        yield from unpacker.outermost(archive)
    if not unpacker.has_read:
        raise Invalid(
            f"The ZIP file has no conversations.json in it, only {_listed(unpacker.unread)}. "
            "Unpack it, and give the file that holds the conversations."
        )
    if unpacker.unread:
        note(f"These files in the ZIP were not read: {_listed(unpacker.unread)}.")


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


class _Unpacker:
    def __init__(self, limit: int) -> None:
        self.limit, self.unpacked, self.has_read = limit, 0, False
        self.unread: list[str] = []

    def outermost(self, archive: zipfile.ZipFile) -> Iterator[Document]:
        members = _members(archive)
        # Beside an export, a ZIP is someone's attachment.
        inner = [] if _exported(members) else _ending(members, ".zip")
        for member, done, share in self._admitted(inner):
            with archive.open(member) as packed, tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(packed, copy)  # Reading a ZIP seeks, which is slow inside one.
                with opened_zip(copy, f"{member.filename} is damaged or incomplete") as opened:
                    found = self._read(opened, _members(opened), any_json=len(inner) == 1)
                    yield from _scaled(found, done, share)
        others = sorted({*members} - {*inner}, key=lambda member: member.filename)
        yield from self._read(archive, others, any_json=not self.has_read)

    def _read(
        self, archive: zipfile.ZipFile, members: Members, *, any_json: bool
    ) -> Iterator[Document]:
        wanted = _exported(members) or (_ending(members, ".json", ".jsonl") if any_json else [])
        self.unread += sorted(
            {member.filename for member in members} - {entry.filename for entry in wanted}
        )
        # In the download of someone with no memories, that file is empty.
        filled = [member for member in wanted if member.file_size]
        for member, done, share in self._admitted(filled or wanted):
            self.has_read = True
            with archive.open(member) as unpacked:  # It stops at the size that it declared.
                reader = Reader(unpacked, f" of {member.filename}", member.file_size)
                yield from _scaled(reader.documents(), done, share)

    def _admitted(self, members: Members) -> Iterator[tuple[zipfile.ZipInfo, float, float]]:
        """Check the size limits, then yield each entry with its start and size as shares of the
        total.
        """
        if any(member.flag_bits & 1 for member in members):
            raise Invalid("The ZIP file has a password. Unpack it, and import what is inside.")
        done, total = 0, sum(member.file_size for member in members)
        self.unpacked += total
        if self.unpacked > self.limit:
            raise Invalid(
                f"The ZIP file unpacks to {self.unpacked // 2**20:,} MiB. The limit is "
                f"{MAX_UNPACKED // 2**30} GiB, and {MAX_PACKING} times its packed size."
            )
        for member in members:
            yield member, done / max(total, 1), member.file_size / max(total, 1)
            done += member.file_size


def _members(archive: zipfile.ZipFile) -> Members:
    files = (entry for entry in archive.infolist() if not entry.filename.endswith("/"))
    listed = [entry for entry in files if not re.search(r"(^|/)(__MACOSX/|\.)", entry.filename)]
    return sorted(listed, key=lambda member: member.filename)


def _exported(members: Members) -> Members:
    return [member for member in members if _EXPORTED.search(member.filename)]


def _ending(members: Members, *endings: str) -> Members:
    return [member for member in members if member.filename.lower().endswith(endings)]


def _scaled(found: Iterator[Document], done: float, share: float) -> Iterator[Document]:
    return (
        replace(conversation, progress=done + share * conversation.progress)
        for conversation in found
    )


def _listed(names: list[str]) -> str:
    shown = ", ".join(name[-100:] for name in names[:NAMED]) or "folders"
    return f"{shown} and {len(names) - NAMED:,} more" if names[NAMED:] else shown
