"""A response's events. No event is stored: they follow from the checkpoints, and text is cut into
the same deltas whether it is live or replayed, so `starting_after` finds its place again."""

import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from agentstate.api.feeds import Feed, Snapshot
from agentstate.api.openai import shapes
from agentstate.conversations.models import Checkpoint
from agentstate.core.exact import Json
from agentstate.http import sse
from agentstate.http.waiting import Outcome
from agentstate.runtime.frontends import named_chats

_DELTA = re.compile(r"\s{0,16}\S{1,16}|\s{1,16}")
_ENDINGS = {"completed": "completed", "failed": "failed"}


class Events:
    def __init__(self) -> None:
        self.checkpoints: list[Checkpoint] = []
        self.done: list[Json] = []
        self.noticed: set[str] = set()  # Notices that were sent while the run went on waiting.
        self.has_begun = False
        self.writing = ""  # The id of the message that is open.
        self.written: list[str] = []

    def of(self, snapshot: Snapshot) -> Iterator[Json]:
        run = snapshot.run
        if not self.has_begun:
            self.has_begun = True
            for kind in ("created", "in_progress"):
                yield _event(kind, response=shapes.response(run, [], "in_progress"))
        if snapshot.checkpoints:
            self.checkpoints += snapshot.checkpoints
            for item in shapes.output(self.checkpoints)[len(self.done) :]:
                yield from self._finish(item)
        if run.finished_at:
            response = shapes.response(run, self.done)
            yield _event(_ENDINGS.get(response["status"], "incomplete"), response=response)
        elif _is_users_turn(snapshot):
            for item in shapes.notices(run, snapshot.pauses):
                yield from self._finish(item)
            yield _event("in_progress", response=shapes.response(run, self.done))
        elif settled := _DELTA.findall(snapshot.draft.get("text", ""))[:-1]:  # The last may grow.
            yield from self._write(named_chats.id_at(run.branch_id, snapshot.position + 1), settled)

    def while_others_decide(self, snapshot: Snapshot) -> Iterator[Json]:
        """Stream notices of what the run waits for. They are left out of the final response."""
        waits = [] if self.writing or _is_users_turn(snapshot) else snapshot.pauses
        for item in shapes.notices(snapshot.run, waits):
            if item["id"] not in self.noticed:
                yield from self._finish(item)
                self.noticed.add(self.done.pop()["id"])

    @property
    def index(self) -> int:
        return len(self.done) + len(self.noticed)

    def _write(self, name: str, deltas: list[str]) -> Iterator[Json]:
        if not self.writing:
            self.writing, self.written = name, []
            item = shapes.message(name, "assistant", "") | {"status": "in_progress", "content": []}
            yield _event("output_item.added", output_index=self.index, item=item)
            yield self._about_text("content_part.added", part=shapes.output_text(""))
        # If the model was asked again and says otherwise, only the closing events can set it right.
        if deltas[: len(self.written)] == self.written:
            for delta in deltas[len(self.written) :]:
                self.written.append(delta)
                yield self._about_text("output_text.delta", delta=delta, logprobs=[])

    def _finish(self, item: Json) -> Iterator[Json]:
        if item["type"] == "message":
            (part,) = item["content"]
            yield from self._write(item["id"], _DELTA.findall(part["text"]))
            for index, annotation in enumerate(part["annotations"]):
                about = {"annotation_index": index, "annotation": annotation}
                yield self._about_text("output_text.annotation.added", **about)
            yield self._about_text("output_text.done", text=part["text"], logprobs=[])
            yield self._about_text("content_part.done", part=part)
        else:
            yield _event("output_item.added", output_index=self.index, item=item)
        yield _event("output_item.done", output_index=self.index, item=item)
        self.done.append(item)
        self.writing = ""

    def _about_text(self, kind: str, **more: Any) -> Json:
        return _event(kind, item_id=self.writing, output_index=self.index, content_index=0, **more)


async def stream(feed: Feed, after: int = -1) -> AsyncIterator[str]:
    events, number = Events(), -1
    async for snapshot in feed.snapshots():
        lines = []
        for event in events.of(snapshot):
            number += 1
            if number > after:
                lines.append(_numbered(event, number))
        # A replay will not have these, so they take no numbers.
        lines += [_numbered(event, number) for event in events.while_others_decide(snapshot)]
        yield "".join(lines)
        if snapshot.run.finished_at or _is_users_turn(snapshot):
            return


async def whole(feed: Feed, begun: Json) -> AsyncIterator[Outcome | None]:
    """Yield None until the run ends or waits, then its response.

    If the feed ends, yield `begun`.
    """
    checkpoints = []
    async for snapshot in feed.snapshots():
        checkpoints += snapshot.checkpoints
        if snapshot.is_resting:
            yield 200, shapes.response_so_far(snapshot.run, checkpoints, snapshot.pauses)
            return
        yield None
    yield 200, begun


def _is_users_turn(snapshot: Snapshot) -> bool:
    return any(pause.is_own for pause in snapshot.pauses)


def _numbered(event: Json, number: int) -> str:
    return sse.json_event(event | {"sequence_number": number}, name=event["type"])


def _event(kind: str, **fields: Any) -> Json:
    return {"type": f"response.{kind}", **fields}
