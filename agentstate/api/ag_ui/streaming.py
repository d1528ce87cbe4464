"""A run's AG-UI events. They start after what the client has, and correct where it differs."""

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Self

import jsonpatch
from ag_ui import core

from agentstate.accounts.models import Member
from agentstate.api import feeds
from agentstate.api.ag_ui import shapes
from agentstate.api.feeds import Feed, Snapshot
from agentstate.api.pieces import Piece, Pieces
from agentstate.conversations import history
from agentstate.conversations.models import Checkpoint
from agentstate.core.exact import Json
from agentstate.http import sources, sse
from agentstate.runtime.definitions import access
from agentstate.runtime.frontends import named_chats, values
from agentstate.runtime.models import Run, RunStatus

Events = Iterator[core.BaseEvent]


@dataclass(frozen=True)
class Opening:
    asked: core.RunAgentInput
    held: list[Json]  # The client's messages.
    earlier: list[Checkpoint]  # The path up to where the events begin.
    state: Json
    is_queued: bool

    @classmethod
    def of(
        cls, asked: core.RunAgentInput, held: list[Json], run: Run | None, viewer: Member
    ) -> Self:
        if run is None:
            return cls(asked, held, [], {}, False)
        path = access.visibility(viewer, run.conversation_id).of_checkpoints(
            history.read(run.branch)
        )
        has = {_gist(message) for message in held}
        after = (run if run.started_at else named_chats.latest_run(run.branch) or run).start
        for checkpoint in path[after:]:
            if (shown := shapes.message(checkpoint)) and _gist(shown) not in has:
                break
            after = checkpoint.position
        return cls(
            asked,
            held,
            path[:after],
            values.shown_to(viewer, run.branch, after),
            not run.started_at,
        )

    @property
    def after(self) -> int:
        return len(self.earlier)

    @property
    def ids(self) -> Json:
        return {"thread_id": self.asked.thread_id, "run_id": self.asked.run_id}

    def messages(self, path: list[Checkpoint]) -> list[Json]:
        """The thread's messages.

        The client's own messages are kept as it sent them, with their files.
        """
        own = {message["id"]: message for message in self.held if message["role"] == "user"}
        stored = [
            own.pop(message["id"], message) for message in map(shapes.message, path) if message
        ]
        queued = [*own.values()][-1:] if self.is_queued else []
        told = [message for message in self.held if message["role"] in {"system", "developer"}]
        return [*told, *stored, *queued]


class _Run:
    def __init__(self, opening: Opening) -> None:
        self.opening, self.path, self.state = opening, [*opening.earlier], opening.state
        self.pieces = Pieces()
        self.known = {message["id"] for message in opening.messages(self.path)}
        self.writing = self.thinking = ""  # The ids of the messages that are open.

    def begin(self) -> Events:
        yield core.RunStartedEvent(**self.opening.ids)
        held = [
            message for message in self.opening.held if message["role"] not in shapes.NOT_SPOKEN
        ]
        if {*map(_gist, held)} != {*map(_gist, self.opening.messages(self.path))}:
            yield self._all_messages()
        yield core.StateSnapshotEvent(snapshot=self.state)

    def of(self, snapshot: Snapshot) -> Events:
        self.path += snapshot.checkpoints
        for piece in self.pieces.of(snapshot):
            yield from self._piece(piece)
        if patch := jsonpatch.make_patch(self.state, snapshot.values).patch:
            self.state = snapshot.values
            yield core.StateDeltaEvent.model_validate({"delta": patch})
        if snapshot.is_resting:
            yield from self._close()
            if self.pieces.has_diverged:
                yield self._all_messages()
            yield self._ending(snapshot)

    def _piece(self, piece: Piece) -> Events:
        if piece.is_first:
            yield from self._close()
        message = piece.checkpoint.message if piece.checkpoint else None
        if piece.checkpoint and message and message.role == "tool":
            call_id = named_chats.call_id(piece.checkpoint.position)
            yield core.ToolCallResultEvent(
                message_id=piece.id, tool_call_id=call_id, content=piece.text, role="tool"
            )
        elif not (message and message.role == "system") and piece.id not in self.known:
            yield from self._words(
                piece, "user" if message and not message.is_reply else "assistant"
            )
        if piece.checkpoint:
            yield from self._close()
            if cited := sources.of(piece.checkpoint):
                yield core.CustomEvent(
                    name="sources", value={"messageId": piece.id, "sources": cited}
                )
            for call in shapes.tool_calls(piece.checkpoint):
                named, function = {"tool_call_id": call["id"]}, call["function"]
                yield core.ToolCallStartEvent(
                    **named, tool_call_name=function["name"], parent_message_id=piece.id
                )
                yield core.ToolCallArgsEvent(**named, delta=function["arguments"])
                yield core.ToolCallEndEvent(**named)

    def _words(self, piece: Piece, role: Literal["user", "assistant"]) -> Events:
        if piece.reasoning:
            if not self.thinking:
                self.thinking = f"{piece.id}_reasoning"
                yield core.ReasoningStartEvent(message_id=self.thinking)
                yield core.ReasoningMessageStartEvent(message_id=self.thinking)
            yield core.ReasoningMessageContentEvent(message_id=self.thinking, delta=piece.reasoning)
        if piece.text:
            yield from self._close_reasoning()
            if not self.writing:
                self.writing = piece.id
                yield core.TextMessageStartEvent(message_id=piece.id, role=role)
            yield core.TextMessageContentEvent(message_id=piece.id, delta=piece.text)

    def _close(self) -> Events:
        yield from self._close_reasoning()
        if self.writing:
            yield core.TextMessageEndEvent(message_id=self.writing)
            self.writing = ""

    def _close_reasoning(self) -> Events:
        if self.thinking:
            yield core.ReasoningMessageEndEvent(message_id=self.thinking)
            yield core.ReasoningEndEvent(message_id=self.thinking)
            self.thinking = ""

    def _all_messages(self) -> core.BaseEvent:
        return core.MessagesSnapshotEvent.model_validate(
            {"messages": self.opening.messages(self.path)}
        )

    def _ending(self, snapshot: Snapshot) -> core.BaseEvent:
        run = snapshot.run
        if run.status == RunStatus.FAILED:
            return core.RunErrorEvent(message=run.detail, code="RUN_FAILED")
        outcome: core.RunFinishedOutcome = core.RunFinishedSuccessOutcome()
        if run.status == RunStatus.CANCELLED:
            outcome = core.RunFinishedCancelledOutcome()
        elif snapshot.pauses:
            interrupts = [*map(shapes.interrupt, snapshot.pauses)]
            outcome = core.RunFinishedInterruptOutcome(interrupts=interrupts)
        return core.RunFinishedEvent(**self.opening.ids, outcome=outcome, result=run.output)


async def stream(feed: Feed, opening: Opening) -> AsyncIterator[str]:
    run = _Run(opening)
    yield _encoded(run.begin())
    async for snapshot in feed.snapshots():
        yield _encoded(run.of(snapshot))
        if snapshot.is_resting:
            return
    yield _encoded([core.RunErrorEvent(message=feeds.CUT_OFF, code="STREAM_ENDED")])


async def without_a_run(opening: Opening) -> AsyncIterator[str]:
    yield _encoded([core.RunStartedEvent(**opening.ids), core.RunFinishedEvent(**opening.ids)])


def _gist(message: Json) -> tuple[str, str]:
    """The part of a message to compare. Only a reply can differ: it may be cut off or rewritten."""
    return message["id"], message.get("content") or "" if message["role"] == "assistant" else ""


def _encoded(events: Iterable[core.BaseEvent]) -> str:
    """Encode events. The library's encoder is not used, because it refuses a lone surrogate."""
    return "".join(sse.json_event(event.model_dump(by_alias=True)) for event in events)
