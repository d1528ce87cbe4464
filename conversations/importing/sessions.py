"""A coding agent's session file has a line for each event. This gathers them into one document."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agentstate.conversations.importing import claude_code, codex
from agentstate.conversations.importing.documents import MAX_DOCUMENT, Document
from agentstate.core.refusals import Invalid

_READERS: list[Any] = [claude_code, codex]


class _Session:
    def __init__(self, reader: Any, first: Document) -> None:
        self.reader, self.first, self.progress = reader, first, first.progress
        self.lines: list[dict[str, Any]] = []
        self.broken: list[str] = []
        self.size = 0

    def takes(self, document: Document) -> bool:
        line = document.value
        is_next = isinstance(line, dict) and self.reader.begins_another(line, self.lines)
        return document.file == self.first.file and not is_next

    def add(self, document: Document) -> None:
        self.progress = document.progress
        if not (isinstance(document.value, dict) and self.reader.is_sound(document.value)):
            self.broken.append(document.place)
            return
        # The rest is most of a file: second copies of results, and snapshots of edited files.
        self.lines.append({k: v for k, v in document.value.items() if k in self.reader.KEYS})
        self.size += len(str(self.lines[-1]))
        if self.size > MAX_DOCUMENT:
            limit = MAX_DOCUMENT // 2**20
            raise Invalid(f"The session at {self.first.place} is larger than {limit} MiB.")

    def whole(self) -> Document:
        notes = [
            f"What is at {place} could not be read, and was left out." for place in self.broken
        ]
        value = {self.reader.NAME: self.lines, "notes": notes}
        return replace(self.first, value=value, progress=self.progress)


def gathered(documents: Iterator[Document]) -> Iterator[Document]:
    session = None
    for document in documents:
        if session and not session.takes(document):
            yield session.whole()
            session = None
        if not session and isinstance(document.value, dict):
            reader = next((r for r in _READERS if r.is_line(document.value)), None)
            session = reader and _Session(reader, document)
        if session:
            session.add(document)
        else:
            yield document
    if session:
        yield session.whole()
