"""Channel values as references to parts, so that a message is sent and stored once.

A reference is `[kind, ...]`. In it, `[low, high]` is a range of the thread's parts, and a bare
number is an index into the parts that came with the entry.
"""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef, _TranscriptWrite

Json = dict[str, Any]
Reference = list[Any]

CHAT = "messages"  # The channel that the chat shows.
_NESTED = {"delta", "map"}
_POINTER = "parts:"
_EMPTY: dict[type, Any] = {dict: {}, list: []}  # Shared, so that comparing touches less memory.


@dataclass
class Stored:
    reference: Reference
    copies: list[Any] = field(default_factory=list)  # Of a list's items, to notice changes.


class Packer:
    """Collects the new parts of one entry."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self.parts: list[Json] = []
        self.tokens = [0, 0]

    def pack(self, value: Any, channel: str, old: Stored | None = None, *, show: bool) -> Stored:
        if value is None:
            return Stored(["none"])
        if isinstance(value, _DeltaSnapshot):
            return Stored(["delta", {"": self.pack(value.value, channel, show=False).reference}])
        if isinstance(value, _TranscriptRef | _TranscriptWrite):
            return self._transcript(value, old, show)
        if _is_messages(value, channel):
            return self._list(value, old, show)
        is_state = type(value) is dict and all(type(key) is str for key in value)
        if is_state and any(_is_messages(item, key) for key, item in value.items()):
            inner = {k: self.pack(item, k, show=False).reference for k, item in value.items()}
            return Stored(["map", inner])
        return Stored(["one", self.add(value, listed=isinstance(value, BaseMessage))])

    def add(self, value: Any, *, listed: bool = True, after: Sequence[Any] | None = None) -> int:
        """Add a part. If `after` has the messages before it, the part also appears in the chat."""
        kind, data = self.serde.dumps_typed(value)
        content = base64.b64encode(kind.encode() + b"\0" + data).decode()
        told = None if after is None else self._told(value, after)
        self.parts.append({"content": content, "listed": listed, "message": told})
        return len(self.parts) - 1

    def _list(self, items: list[Any], old: Stored | None, show: bool) -> Stored:
        old = old if old and old.reference[0] == "list" else Stored(["list"])
        kept = _common_length(items, old.copies)
        seen = {_identity(copy) for copy in old.copies[kept:]} - {None}
        copies, slots = old.copies[:kept], _first(old.reference[1:], kept)
        for item in items[kept:]:
            copies.append(copy := _copy(item))
            is_new = show and _identity(copy) not in seen
            slots.append(self.add(item, after=items if is_new else None))
        return Stored(["list", *slots], copies)

    def _transcript(
        self, value: _TranscriptRef | _TranscriptWrite, old: Stored | None, show: bool
    ) -> Stored:
        """Pack a transcript. Each checkpoint lists its own entries, so writers never conflict."""
        slots = old.reference[1:] if old and old.reference[0] == "transcript" else []
        if isinstance(value, _TranscriptRef):
            return Stored(["transcript", *_first(slots, value.head)])
        if _length(slots) < value.base:
            raise ValueError("A transcript write goes on from entries that its parent lacks.")
        items = [entry.value for entry in value.entries]
        is_append = _length(slots) == value.base
        earlier = [*(old.copies if old else []), *items]
        added = [self.add(item, after=earlier if show and is_append else None) for item in items]
        return Stored(["transcript", *_first(slots, value.base), *added], earlier[-50:])

    def _told(self, item: Any, among: Sequence[Any]) -> Json | None:
        try:
            (message,) = convert_to_messages([item])
        except (ValueError, TypeError, NotImplementedError):
            return None
        if message.additional_kwargs.get("lc_source") == "summarization":
            return None  # LangChain's middleware puts its summary in the user's mouth.
        roles = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
        told = {"role": roles.get(message.type, message.type), "content": str(message.text)}
        if usage := getattr(message, "usage_metadata", None):
            self.tokens[0] += usage["input_tokens"]
            self.tokens[1] += usage["output_tokens"]
        if call_id := getattr(message, "tool_call_id", None):
            calls = (c for m in reversed(among) for c in getattr(m, "tool_calls", ()))
            call: Json = next(
                (c for c in calls if c["id"] == call_id), {"name": message.name, "args": {}}
            )
            asked = {"tool": call["name"], "arguments": json.dumps(call["args"], default=str)}
            return told | asked | {"id": call_id, "failed": vars(message).get("status") == "error"}
        return (
            told | {"id": message.id} if told["role"] in {"user", "assistant", "system"} else None
        )


class Unpacker:
    def __init__(self, serde: SerializerProtocol, parts: Mapping[str, str]) -> None:
        self.serde, self.parts = serde, parts

    def unpack(self, reference: Reference) -> Any:
        """The value of a reference that has been `resolved`."""
        kind, *slots = reference
        if kind in _NESTED:
            inner = {key: self.unpack(item) for key, item in slots[0].items()}
            return inner if kind == "map" else _DeltaSnapshot(inner[""])
        if kind == "transcript":
            return _TranscriptRef(_POINTER + json.dumps(slots), _length(slots))
        items = self.items(slots)
        return items if kind == "list" else next(iter(items), None)

    def items(self, slots: Sequence[Sequence[int]]) -> list[Any]:
        contents = (self.parts[str(n)] for low, high in slots for n in range(low, high + 1))
        pieces = (base64.b64decode(content).partition(b"\0") for content in contents)
        return [self.serde.loads_typed((kind.decode(), data)) for kind, _, data in pieces]


def resolved(reference: Reference, added: Sequence[int]) -> Reference:
    """The reference with ranges in place of indexes, given the numbers of its entry's parts."""
    kind, *slots = reference
    if kind in _NESTED:
        return [kind, {key: resolved(item, added) for key, item in slots[0].items()}]
    ranges: list[list[int]] = []
    for slot in slots:
        low, high = (added[slot], added[slot]) if isinstance(slot, int) else slot
        if ranges and ranges[-1][1] + 1 == low:
            ranges[-1] = [ranges[-1][0], high]
        else:
            ranges.append([low, high])
    return [kind, *ranges]


def used_by(reference: Reference) -> Iterator[int]:
    kind, *slots = reference
    if kind in _NESTED:
        yield from (number for item in slots[0].values() for number in used_by(item))
    else:
        yield from (number for slot in slots if not isinstance(slot, int) for number in slot)


def remembered(reference: Reference, value: Any) -> Stored:
    return Stored(reference, list(map(_copy, value)) if reference[0] == "list" else [])


def slots_of(pointer: _TranscriptRef) -> list[list[int]] | None:
    if not pointer.transcript_id.startswith(_POINTER):
        return None
    return _first(json.loads(pointer.transcript_id.removeprefix(_POINTER)), pointer.head)


def _is_messages(value: Any, channel: Any) -> bool:
    return (
        type(value) is list
        and bool(value)
        and (channel == CHAT or isinstance(value[0], BaseMessage))
    )


def _common_length(items: list[Any], copies: list[Any]) -> int:
    """Comparing is far cheaper than serialising, and sees a message that was changed in place."""
    with suppress(Exception):  # Not all have fields, or one that compares to a single bool.
        if list(map(vars, items[: len(copies)])) == copies:
            return len(copies)
    for index, (item, copy) in enumerate(zip(items, copies, strict=False)):
        with suppress(Exception):
            if (vars(item) if isinstance(item, BaseMessage) else item) == copy:
                continue
        return index
    return min(len(items), len(copies))


def _copy(item: Any) -> Any:
    if not isinstance(item, BaseMessage):
        return deepcopy(item)
    return {
        name: (deepcopy(value) if value else _EMPTY[type(value)])
        if type(value) in _EMPTY
        else value
        for name, value in vars(item).items()
    }


def _identity(copy: Any) -> str | None:
    return str(copy["id"]) if isinstance(copy, dict) and copy.get("id") else None


def _length(ranges: Sequence[Sequence[int]]) -> int:
    return sum(high - low + 1 for low, high in ranges)


def _first(ranges: Sequence[Sequence[int]], count: int) -> list[Any]:
    kept = []
    for low, high in ranges:
        if count > 0:
            kept.append([low, min(high, low + count - 1)])
        count -= high - low + 1
    return kept
