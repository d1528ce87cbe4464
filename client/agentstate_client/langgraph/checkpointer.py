"""A checkpoint is a head in the thread's journal; its tasks' writes are entries under its key."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint import base
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptEntry, _TranscriptRef

from agentstate_client.errors import ApiError
from agentstate_client.langgraph import values
from agentstate_client.langgraph.outbox import Outbox
from agentstate_client.langgraph.values import CHAT, Packer, Stored, Unpacker

Json = dict[str, Any]
Place = tuple[str, str, str]  # Thread, namespace and checkpoint id.
Strings = Sequence[str]

PAGE = 100
REMEMBERED = 256
_DELTAS = "counters_since_delta_snapshot"


@dataclass
class Known:
    """What this process knows of a stored checkpoint, so that its child can build on it."""

    channels: dict[str, Stored] = field(default_factory=dict)
    has_deltas: bool = False
    said: dict[tuple[str, str], list[Any]] = field(default_factory=dict)  # By its tasks.
    lately: list[Any] = field(default_factory=list)


def _in_thread(name: str) -> Any:
    """An async method that runs the method of this name in a thread."""

    async def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(getattr(self, name), *args, **kwargs)

    return method


class Checkpointer(base.BaseCheckpointSaver[Any]):
    """Takes a `Client`. `agent` is the name under which the threads show in the pages."""

    def __init__(
        self, client: Any, *, agent: str = "langgraph", serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self._client = client._blocking() if hasattr(client, "_blocking") else client
        self._outbox = Outbox(lambda name, batch: self._client.extend_thread(name, agent, batch))
        self._known: OrderedDict[Place, Known] = OrderedDict()
        self._lock = threading.Lock()

    def put(
        self,
        config: RunnableConfig,
        checkpoint: base.Checkpoint,
        metadata: base.CheckpointMetadata,
        new_versions: base.ChannelVersions,
    ) -> RunnableConfig:
        place = thread, namespace, parent_id = _place(config)
        if parent_id and place not in self._known:
            self.get_tuple(config)
        about = dict(base.get_serializable_checkpoint_metadata(config, metadata))
        try:
            self._put(place, self._known.get(place, Known()), checkpoint, about, new_versions)
        except ApiError as error:
            if error.status != 409:
                raise
            self._put(place, Known(), checkpoint, about, new_versions)  # Its parent was pruned.
        return _config((thread, namespace, checkpoint["id"]))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        place, packer = _place(config), Packer(self.serde)
        known = self._known.get(place) or self._remember(place, Known())
        if said := [value for channel, value in writes if channel == CHAT]:
            known.said[task_path, task_id] = said
        packed = [[name, packer.pack(value, name, show=False).reference] for name, value in writes]
        entry = {"namespace": place[1], "key": place[2], "parts": packer.parts}
        # With a delta channel, LangGraph holds the checkpoint back until the writes are stored.
        body = {"body": [task_path, task_id, packed]}
        self._outbox.post(place[0], entry | body, linger=not known.has_deltas)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace, key = _place(config)
        page = self._client.read_thread(thread, namespace=namespace, key=key or None, limit=1)
        for found, references in self._tuples(thread, page):
            loaded = found.checkpoint["channel_values"]
            known = Known({n: values.remembered(r, loaded[n]) for n, r in references.items()})
            known.has_deltas = _DELTAS in found.metadata
            for task, channel, value in found.pending_writes or []:
                if channel == CHAT:
                    known.said.setdefault(("", task), []).append(value)
            self._remember(_place(found.config), known)
            return found
        return None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        named = config["configurable"] if config else {}
        query = {"namespace": named.get("checkpoint_ns"), "key": named.get("checkpoint_id")}
        size = PAGE if filter or not limit else min(limit, PAGE)
        found = (
            saved
            for thread in ([str(named["thread_id"])] if "thread_id" in named else self._threads())
            for saved in self._walk(thread, before and _place(before)[2], size, **query)
            if all(saved.metadata.get(name) == value for name, value in (filter or {}).items())
        )
        return islice(found, limit)

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        thread, namespace, key = _place(config)
        if (slots := values.slots_of(ref)) is None:
            raise ValueError(f"The transcript {ref.transcript_id} did not come from this saver.")
        parts = self._client.read_thread(thread, namespace=namespace, key=key or None, limit=1)
        items = Unpacker(self.serde, parts["parts"]).items(slots)
        entries = [_TranscriptEntry(seq, item.id, item) for seq, item in enumerate(items, 1)]
        return _Transcript(ref.transcript_id, entries, False)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Strings
    ) -> Mapping[str, base.DeltaChannelHistory]:
        history: dict[str, base.DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        for ancestor in islice(self._lineage(config, channels), 1, None):
            for name, so_far in history.items():
                if "seed" not in so_far:
                    so_far["writes"][:0] = [
                        w for w in ancestor.pending_writes or [] if w[1] == name
                    ]
                    if name in ancestor.checkpoint["channel_values"]:
                        so_far["seed"] = ancestor.checkpoint["channel_values"][name]
        return history

    def delete_thread(self, thread_id: str) -> None:
        self._client.request("DELETE", "threads/entries/", thread=str(thread_id))
        self._known.clear()

    def delete_for_runs(self, run_ids: Strings) -> None:
        self._client.request("POST", "threads/removal/", {"runs": [*map(str, run_ids)]})

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        body = {"thread": str(source_thread_id), "target": str(target_thread_id)}
        self._client.request("POST", "threads/copy/", body)

    def prune(self, thread_ids: Strings, *, strategy: str = "keep_latest") -> None:
        """The latest checkpoint keeps the ancestors that its delta channels are rebuilt from."""
        if isinstance(thread_ids, str) or strategy not in {"keep_latest", "delete"}:
            raise ValueError("Give a list of thread ids, and keep_latest or delete.")
        for thread in map(str, thread_ids):
            if strategy == "delete":
                self.delete_thread(thread)
                continue
            kept: dict[str, set[str]] = {}
            unwanted = []
            for saved in self._walk(thread, None, PAGE):
                _, namespace, key = _place(saved.config)
                if namespace not in kept:
                    needed = self._lineage(saved.config, [*saved.metadata.get(_DELTAS, {})])  # type: ignore[misc]
                    kept[namespace] = {ancestor.checkpoint["id"] for ancestor in needed}
                unwanted += [] if key in kept[namespace] else [key]
            self._client.request("POST", "threads/removal/", {"thread": thread, "keys": unwanted})

    def get_next_version(self, current: Any, channel: None) -> Any:
        if isinstance(current, str):  # In a thread that was copied from another saver.
            return f"{int(current.split('.')[0]) + 1:032}.0"
        return (current or 0) + 1

    aput, aput_writes = _in_thread("put"), _in_thread("put_writes")
    aget_tuple, aget_transcript = _in_thread("get_tuple"), _in_thread("get_transcript")
    aget_delta_channel_history = _in_thread("get_delta_channel_history")
    adelete_thread, adelete_for_runs = _in_thread("delete_thread"), _in_thread("delete_for_runs")
    acopy_thread, aprune = _in_thread("copy_thread"), _in_thread("prune")

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        found = self.list(*args, **kwargs)
        while saved := await asyncio.to_thread(lambda: next(found, None)):
            yield saved

    def _put(
        self, place: Place, parent: Known, checkpoint: base.Checkpoint, about: Json, new: Json
    ) -> None:
        thread, namespace, parent_id = place
        packer, channels, lately = Packer(self.serde), {}, parent.lately
        for name, value in checkpoint["channel_values"].items():
            old, show = parent.channels.get(name), name == CHAT and not namespace
            is_same = old and name not in new
            channels[name] = old if old and is_same else packer.pack(value, name, old, show=show)
        is_delta = CHAT not in channels or channels[CHAT].reference[0] == "delta"
        if is_delta and CHAT in new and not namespace:
            # A delta channel is never in the checkpoint, only in its parent's writes.
            written = [value for _, said in sorted(parent.said.items()) for value in said]
            items = [
                item
                for value in written
                for item in (value if isinstance(value, list) else [value])
            ]
            lately = [*lately, *items][-50:]
            for item in items:
                packer.add(item, after=lately)
        references = {name: stored.reference for name, stored in channels.items()}
        rest = {k: v for k, v in checkpoint.items() if k not in {"id", "channel_values"}}
        entry = {
            "is_head": True,
            "namespace": namespace,
            "key": checkpoint["id"],
            "parent": parent_id,
            "run": str(about.get("run_id") or ""),
            "body": [rest, about, references],
            "uses": [
                number for reference in references.values() for number in values.used_by(reference)
            ],
            "parts": packer.parts,
            "tokens": packer.tokens,
        }
        added = self._outbox.post(thread, entry)
        settled = {
            n: Stored(values.resolved(s.reference, added), s.copies) for n, s in channels.items()
        }
        known = Known(settled, _DELTAS in about, lately=lately)
        if early := self._known.get((thread, namespace, checkpoint["id"])):
            known.said = early.said  # Its tasks did not wait for it to be stored.
        self._remember((thread, namespace, checkpoint["id"]), known)

    def _remember(self, place: Place, known: Known) -> Known:
        with self._lock:
            self._known[place] = known
            self._known.move_to_end(place)
            if len(self._known) > REMEMBERED:
                self._known.popitem(last=False)
        return known

    def _threads(self) -> Iterator[str]:
        page: Json = {"next": "threads/"}
        while page["next"]:
            page = self._client.request("GET", page["next"])
            yield from (thread["name"] for thread in page["results"])

    def _walk(self, thread: str, before: Any, size: int, **query: Any) -> Iterator[CheckpointTuple]:
        while True:
            page = self._client.read_thread(thread, before=before or None, limit=size, **query)
            keys = [entry["key"] for entry in page["entries"] if entry["is_head"]]
            yield from (found for found, _ in self._tuples(thread, page))
            if len(keys) < size:
                return
            before = keys[-1]

    def _lineage(self, config: RunnableConfig, channels: Strings) -> Iterator[CheckpointTuple]:
        """The checkpoint and its ancestors, back to where each of the channels has a value."""
        thread, namespace, key = _place(config)
        page = self._client.read_thread(thread, namespace=namespace, key=key or None, limit=1)
        wanted, earlier = set(channels), None
        current = next((found for found, _ in self._tuples(thread, page)), None)
        while current:
            yield current
            wanted -= set(current.checkpoint["channel_values"]) if earlier else set()
            if not (wanted and current.parent_config):
                return
            earlier = earlier or self._walk(
                thread, current.checkpoint["id"], PAGE, namespace=namespace
            )
            parent_id = _place(current.parent_config)[2]
            current = next(
                (saved for saved in earlier if saved.checkpoint["id"] == parent_id), None
            )

    def _tuples(self, thread: str, page: Json) -> Iterator[tuple[CheckpointTuple, Json]]:
        unpacker = Unpacker(self.serde, page["parts"])
        writes: dict[Place, dict[tuple[str, int], Any]] = {}
        for entry in (entry for entry in page["entries"] if not entry["is_head"]):
            path, task, packed = entry["body"]
            slots = writes.setdefault((thread, entry["namespace"], entry["key"]), {})
            is_special = all(channel in base.WRITES_IDX_MAP for channel, _ in packed)
            for index, (channel, reference) in enumerate(packed):
                slot = (task, base.WRITES_IDX_MAP.get(channel, index))
                if is_special or slot not in slots:  # An ordinary write is never replaced.
                    slots[slot] = (path, channel, values.resolved(reference, entry["added"]))
        for entry in (entry for entry in page["entries"] if entry["is_head"]):
            place, (rest, about, packed) = (thread, entry["namespace"], entry["key"]), entry["body"]
            references = {
                name: values.resolved(value, entry["added"]) for name, value in packed.items()
            }
            loaded = {name: unpacker.unpack(value) for name, value in references.items()}
            ordered = sorted(writes.get(place, {}).items(), key=lambda w: (w[1][0], *w[0]))
            found = CheckpointTuple(
                _config(place),
                rest | {"id": entry["key"], "channel_values": loaded},
                about,
                _config((thread, place[1], entry["parent"])) if entry["parent"] else None,
                [
                    (task, channel, unpacker.unpack(value))
                    for (task, _), (_, channel, value) in ordered
                ],
            )
            yield found, references


def _place(config: RunnableConfig) -> Place:
    named = config["configurable"]
    thread, key = named.get("thread_id", ""), named.get("checkpoint_id") or ""
    return str(thread), named.get("checkpoint_ns") or "", str(key)


def _config(place: Place) -> RunnableConfig:
    names = ["thread_id", "checkpoint_ns", "checkpoint_id"]
    return {"configurable": dict(zip(names, place, strict=True))}
