"""Sends a graph's tool calls through the ledger. A node that runs again gets the old result."""

import asyncio
import hashlib
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, NamedTuple

from django.utils.functional import cached_property
from langgraph.config import get_config
from pydantic_core import to_jsonable_python

from agentstate.accounts import scope
from agentstate.conversations import history
from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Checkpoint
from agentstate.core import exact
from agentstate.core.database import OUTAGES
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.definitions.tools import CallFailed, Tool
from agentstate.runtime.drivers.base import GraphCalls
from agentstate.runtime.drivers.graph import langchain_tools, running
from agentstate.runtime.drivers.graph.storage import GraphStorage, Suspended
from agentstate.runtime.models import ToolCall

WENT_ON = "It made calls of its own, which follow. Its result comes after them."
# The LangChain tool's call that this code runs inside of.
enclosing: ContextVar[ToolCall | None] = ContextVar("enclosing", default=None)


class Recorded(NamedTuple):
    call: Call
    result: Message
    checkpoint: Checkpoint  # The result's.


class ToolCaller:
    """Makes a graph's tool calls one at a time, because the transcript has only one end."""

    def __init__(self, storage: GraphStorage, calls: GraphCalls) -> None:
        self.storage, self.calls = storage, calls
        self.lease, self.agent = storage.lease, storage.agent
        self._asked: Counter[str] = Counter()
        self._tasks: dict[str, str] = {}  # By the ids of their calls.
        self._checkpoint_at, self._began_at = storage.position, self.lease.tip.position
        self._closed = threading.Condition(storage.turn)
        self.running: ToolCall | None = None  # A LangChain tool's. Ours run inside `turn`.
        self.outage: Exception | None = None  # To be raised once the graph has stopped.

    def __call__(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        """Call one of our tools."""
        if not tool.is_same_as(self.agent.tools.get(tool.name)):
            raise TypeError(f"Declare {tool.name} at the top of the graph's file, or in `tools`.")
        asked = self.named(tool, to_jsonable_python(arguments))
        result = self._result_of(tool, asked, enclosing.get())
        if result.outcome != "succeeded":
            raise CallFailed(result.content)
        return result.content if tool.returns_text else result.data

    def named(self, tool: Tool, arguments: Any, models_id: str | None = None) -> Call:
        """Build the call, with an id that stays the same when this graph task runs again."""
        if asyncio._get_running_loop():  # An async node calls a tool that it cannot await.
            running.blocks_its_loop.add(self.agent)
        text = exact.dumps(arguments, sort_keys=True)
        what = [task := _task(), tool.name, text, *filter(None, [models_id])]
        with self.storage.turn:
            self._asked[exact.dumps(what)] += 1
            self._tasks[call_id := _id(what, self._asked[exact.dumps(what)])] = task
        return Call(tool.name, text, call_id)

    def has_diverged(self, tool: Tool, asked: Call) -> bool:
        """True if a task runs again and calls this tool without repeating its earlier, successful
        call.

        That happens when the arguments hold the time or come from a model, and it could act twice.
        """
        return not tool.is_repeatable and any(
            call.id == _id([self._tasks[asked.id], asked.tool, call.text], 1)
            for call, result, _ in self._earlier
            if call.tool == asked.tool and result.outcome == "succeeded"
        )

    @contextmanager
    def turn(self, inside: ToolCall | None) -> Iterator[None]:
        """Wait until no other call is open, then hold the right to append to the transcript."""
        with self.writing():
            while self.running:
                if self.running is inside:
                    self.calls.break_off(inside, WENT_ON)
                    self.end_running()
                else:
                    self._closed.wait()
            self.require_lease()
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.storage.turn:
            try:
                yield
            except OUTAGES as error:
                # The node might catch it, and go on as if the tool had failed.
                self.outage = error
                raise Suspended from error

    def end_running(self) -> None:
        self.running = None
        self._closed.notify_all()

    def require_lease(self) -> None:
        if self.outage or self.lease.is_released or self.lease.tip.asking:
            raise Suspended

    def recorded(self, call: Call) -> Recorded | None:
        """The call's earlier result. After a fork, ids differ, so it is matched by arguments."""
        for index, earlier in enumerate(self._earlier):
            is_inherited = earlier.checkpoint.branch_id != self.lease.run.branch_id
            is_alike = (earlier.call.tool, earlier.call.text) == (call.tool, call.text)
            if earlier.call.id == call.id or (is_inherited and is_alike):
                return self._earlier.pop(index)
        return None

    @off_loop
    def _result_of(self, tool: Tool, asked: Call, inside: ToolCall | None) -> Message:
        with self.turn(inside):
            if earlier := self.recorded(asked):
                return earlier.result
            # A LangChain tool that ours uses is part of this call.
            token = langchain_tools.through_ledger.set(None)
            try:
                self.calls.make(asked, has_diverged=self.has_diverged(tool, asked))
            finally:
                langchain_tools.through_ledger.reset(token)
            self.require_lease()
            return self.lease.tip.recent[-1]

    @cached_property
    def _earlier(self) -> list[Recorded]:
        """The calls that already have results.

        If a retry repeated a call, its last result counts.
        """
        return [*{found.call.id: found for found in self._results_at_the_start()}.values()]

    def _results_at_the_start(self) -> Iterator[Recorded]:
        branch = self.lease.run.branch
        with scope.of_organisation(branch.organisation_id):
            last = history.last_from_user(branch, self._began_at)
            first = max(self._checkpoint_at, last.position if last else 0) + 1
            since = [*history.read(branch, first, self._began_at)]
        unmasked = self.lease.tip.masks.unmask_message
        for asking, result in pairwise(since):
            # A fork between a call and its result closes the call without running it.
            was_cut = asking.branch_id != result.branch_id
            if asking.message.calls and result.message.role == "tool" and not was_cut:
                yield Recorded(unmasked(asking.message).calls[0], unmasked(result.message), result)


def _id(what: list[str], number: int) -> str:
    return f"call_{hashlib.sha256(f'{number}{exact.dumps(what)}'.encode()).hexdigest()[:24]}"


def _task() -> str:
    return str(get_config()["configurable"].get("checkpoint_ns"))
