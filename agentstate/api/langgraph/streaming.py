"""A run's events in each stream mode.

Messages, values and checkpoints follow from what is stored, for every kind of agent. A graph's
updates, tasks and custom events are its own, and are kept for only a few minutes.
"""

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from django.utils import timezone
from rest_framework import serializers

from agentstate.api import feeds
from agentstate.api.feeds import Feed, Snapshot
from agentstate.api.langgraph import interrupts, messages, shapes
from agentstate.api.pieces import Piece, Pieces
from agentstate.conversations.models import Checkpoint
from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.http import sse
from agentstate.http.waiting import Outcome
from agentstate.runtime.models import Run, RunStatus

MODES = ["values", "updates", "messages", "messages-tuple", "custom"]
MODES += ["checkpoints", "tasks", "debug", "events", "tools"]

Event = tuple[str, str, Any]  # The mode that asks for it, its name, and its data.


class Modes(serializers.Field):
    def to_internal_value(self, data: Any) -> list[str]:
        modes = data if isinstance(data, list) else [data]
        for mode in modes:
            if mode not in MODES:
                raise serializers.ValidationError(f"The mode {mode!r:.50} is not supported.")
        return modes or ["values"]


def modes_for_graph(modes: Sequence[str]) -> list[str]:
    return sorted(
        {*modes, *(["tasks"] if "debug" in modes else [])} & {"updates", "tasks", "custom"}
    )


@dataclass(frozen=True)
class Place:
    """How far a stream has got. It is sent as the events' id, so that a client can resume."""

    position: int
    event: str  # The graph's last.
    written: int = 0  # Characters of the reply that follows.

    @classmethod
    def parsed(cls, name: str) -> Self | None:
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,18}-[0-9]{1,9})/([0-9]{1,9})", name)
        return cls(int(found[1]), found[2], int(found[3])) if found else None

    def __str__(self) -> str:
        return f"{self.position}/{self.event}/{self.written}"


@dataclass
class Stream:
    run: Run
    thread_id: str
    modes: Sequence[str]
    is_graph: bool
    place: Place
    path: list[Checkpoint]  # Up to the place. Only the last, if no mode sends earlier messages.
    state: Json

    def __post_init__(self) -> None:
        self._pieces, self._shown = Pieces(), messages.all_shown(self.path)
        self._to_skip, self._partial = self.place.written, ""
        self._has_sent_values = False
        self._subgraphs = bool((self.run.asked_with or {}).get("stream_subgraphs"))

    async def lines(self, feed: Feed, *, is_first: bool, is_joined: bool) -> AsyncIterator[str]:
        """The encoded events.

        A resumed stream omits `metadata`, which clients read as a new run.
        """
        if is_first:
            metadata = {"run_id": str(self.run.pk), "attempt": 1}
            began = self._traced("on_chain_start", self.run.agent, {})
            yield self._encoded([("", "metadata", metadata), began])
        async for snapshot in feed.snapshots():
            yield "".join(self._news(snapshot))
            if snapshot.is_resting:
                if is_joined and snapshot.run.status != RunStatus.FAILED:
                    yield self._encoded([("", "end", None)])
                return
        # With no last event, the SDKs ask how the run stands, and join it again.

    async def outcomes(self, feed: Feed) -> AsyncIterator[Outcome | None]:
        async for snapshot in feed.snapshots():
            self.path += snapshot.checkpoints
            if snapshot.run.status == RunStatus.FAILED:
                yield 200, {"__error__": _error(snapshot.run.detail)}
                return
            if snapshot.is_resting:
                yield 200, shapes.values(self.path, snapshot.values) | _interrupted(snapshot)
                return
            yield None
        yield 200, {"__error__": _error(feeds.CUT_OFF)}

    def _news(self, snapshot: Snapshot) -> Iterator[str]:
        for number, (namespace, mode, data) in snapshot.events:
            self.place = replace(self.place, event=number)
            yield self._encoded(self._from_graph(namespace, mode, data))
        for piece in self._pieces.of(snapshot):
            yield self._encoded(self._from_piece(piece, snapshot))
        self._extend_path(snapshot, snapshot.position)
        if self.state != snapshot.values:
            self.state = snapshot.values
            yield self._encoded([self._values()])
        if snapshot.is_resting:
            yield self._encoded(self._ending(snapshot))

    def _from_graph(self, namespace: list[str], mode: str, data: Any) -> Iterator[Event]:
        if mode == "updates" and "__interrupt__" in data:
            return  # Ours follows, with the id by which it is answered.
        if self._subgraphs or not namespace or mode == "custom":
            suffix = "".join(f"|{part}" for part in namespace) if self._subgraphs else ""
            yield mode, mode + suffix, data
            if mode == "tasks":
                kind = "task" if "input" in data else "task_result"
                yield "debug", f"debug{suffix}", self._debug(kind, data)

    def _from_piece(self, piece: Piece, snapshot: Snapshot) -> Iterator[Event]:
        checkpoint = piece.checkpoint
        self._partial = piece.text if piece.is_first else self._partial + piece.text
        skipped, self._to_skip = (
            self._to_skip,
            0 if checkpoint else max(0, self._to_skip - len(piece.text)),
        )
        if checkpoint is None or checkpoint.message.is_reply:
            yield from self._chunk(replace(piece, text=piece.text[skipped:]))
        if checkpoint is None:
            self.place = replace(self.place, written=self._pieces.written + self._to_skip)
            return
        self.place = replace(self.place, position=checkpoint.position, written=0)
        self._extend_path(snapshot, checkpoint.position)
        before = self.state
        if checkpoint.position == snapshot.position:
            self.state = snapshot.values
        if message := messages.shown(checkpoint):
            self._shown.append(message)
            yield from self._stored(checkpoint, message, before)

    @property
    def _length(self) -> int:
        return self.path[-1].position if self.path else 0

    def _extend_path(self, snapshot: Snapshot, last: int) -> None:
        known = self._length
        self.path += [
            checkpoint for checkpoint in snapshot.checkpoints if known < checkpoint.position <= last
        ]

    def _chunk(self, piece: Piece) -> Iterator[Event]:
        calls = messages.tool_calls(piece.checkpoint) if piece.checkpoint else []
        if not (piece.text or piece.reasoning or calls):
            return
        chunk = {
            "id": piece.id,
            "type": "AIMessageChunk",
            "content": piece.text,
            "additional_kwargs": {"reasoning_content": piece.reasoning} if piece.reasoning else {},
            "response_metadata": {},
            "tool_calls": calls,
            "tool_call_chunks": [
                call
                | {"type": "tool_call_chunk", "index": index, "args": exact.dumps(call["args"])}
                for index, call in enumerate(calls)
            ],
        }
        metadata = self._metadata(piece.node or "agent")
        yield "messages-tuple", "messages", [chunk, metadata]
        yield self._traced("on_chat_model_stream", piece.node or "agent", {"chunk": chunk})
        if piece.is_first:
            yield "messages", "messages/metadata", {piece.id: {"metadata": metadata}}
        yield "messages", "messages/partial", [chunk | {"type": "ai", "content": self._partial}]

    def _stored(self, checkpoint: Checkpoint, message: Json, before: Json) -> Iterator[Event]:
        said = checkpoint.message
        node = "tools" if said.role == "tool" else "agent"
        if said.role == "tool":
            yield "messages-tuple", "messages", [message, self._metadata(node)]
            about = {"toolCallId": message["tool_call_id"], "name": said.tool}
            yield "tools", "tools", about | {"event": "on_tool_end", "output": message}
            yield self._traced("on_tool_end", said.tool, {"output": message})
        for call in message.get("tool_calls", []):
            about = {"toolCallId": call["id"], "name": call["name"]}
            yield "tools", "tools", about | {"event": "on_tool_start", "input": call["args"]}
            yield self._traced("on_tool_start", call["name"], {"input": call["args"]})
        if said.role != "user":
            yield "messages", "messages/complete", [message]
            yield self._traced("on_chain_stream", node, {"chunk": {"messages": [message]}})
        if said.role != "user" and not self.is_graph:
            changed = {key: value for key, value in self.state.items() if before.get(key) != value}
            yield from self._step(node, message["id"], changed | {"messages": [message]})
        yield self._values()
        if not {"checkpoints", "debug"} & {*self.modes}:
            return
        state = shapes.state(self.thread_id, self.path, self._values()[2])
        payload = state | {
            "config": {"configurable": state["checkpoint"]},
            "parent_config": {"configurable": state["parent_checkpoint"]},
        }
        yield "checkpoints", "checkpoints", payload
        yield "debug", "debug", self._debug("checkpoint", payload)

    def _step(self, node: str, name: str, update: Json) -> Iterator[Event]:
        """The events of one step.

        An agent that is not a graph appears as nodes `agent` and `tools`.
        """
        task = {"id": name, "name": node}
        began = task | {"input": self.state | {"messages": self._shown[:-1]}, "triggers": []}
        yield from self._from_graph([], "tasks", began)
        yield "updates", "updates", {node: update}
        yield from self._from_graph(
            [], "tasks", task | {"error": None, "result": update, "interrupts": []}
        )

    def _ending(self, snapshot: Snapshot) -> Iterator[Event]:
        if snapshot.run.status == RunStatus.FAILED:
            yield "", "error", _error(snapshot.run.detail)
            return
        _, _, values = self._values()
        if interrupted := _interrupted(snapshot):
            yield "updates", "updates", interrupted
            yield "values", "values", values | interrupted
        elif self._pieces.has_diverged or not self._has_sent_values:
            yield self._values()
        yield self._traced("on_chain_end", self.run.agent, {"output": values})

    def _values(self) -> Event:
        return "values", "values", self.state | {"messages": self._shown}

    def _metadata(self, node: str) -> Json:
        about = {
            "run_id": str(self.run.pk),
            "thread_id": self.thread_id,
            "graph_id": self.run.agent,
        }
        return about | {"langgraph_node": node, "langgraph_step": self._length, "tags": []}

    def _traced(self, event: str, name: str, data: Json) -> Event:
        about = {"run_id": str(self.run.pk), "tags": [], "parent_ids": []}
        traced = {"event": event, "name": name, "data": data, "metadata": self._metadata(name)}
        return "events", "events", about | traced

    def _debug(self, kind: str, payload: Any) -> Json:
        now = timezone.now().isoformat()
        return {"type": kind, "step": self._length - 1, "timestamp": now, "payload": payload}

    def _encoded(self, events: Iterable[Event]) -> str:
        """Encode a batch. Only its last event has the id, so a client cut off midway gets it all
        again.
        """
        wanted = [(name, data) for mode, name, data in events if not mode or mode in self.modes]
        self._has_sent_values |= any(name == "values" for name, _ in wanted)
        return "".join(
            sse.json_event(data, name=name, event_id=self.place if number == len(wanted) else None)
            for number, (name, data) in enumerate(wanted, 1)
        )


def _interrupted(snapshot: Snapshot) -> Json:
    return {"__interrupt__": interrupts.shown(snapshot.pauses)} if snapshot.pauses else {}


def _error(sentence: str) -> Json:
    return {"error": "RunFailed", "message": sentence}
