"""Sends a graph's tool calls through the ledger. A node that runs again gets the old result."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from itertools import pairwise
from typing import Any

from django.utils.functional import cached_property
from langgraph.config import get_config
from pydantic_core import to_jsonable_python

from agentstate.accounts import scope
from agentstate.conversations import history
from agentstate.conversations.messages import Call, Message
from agentstate.core import exact
from agentstate.core.database import OUTAGES
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.definitions.tools import CallFailed, Tool
from agentstate.runtime.drivers.graph import running
from agentstate.runtime.drivers.graph.storage import GraphStorage, Suspended


class ToolCaller:
    def __init__(self, storage: GraphStorage, make_call: Callable[[Message], None]) -> None:
        self._make_call = make_call
        self.storage, self.lease, self.agent = storage, storage.lease, storage.agent
        self._asked: Counter[str] = Counter()
        self._checkpoint_at, self._began_at = storage.position, self.lease.tip.position
        self.outage: Exception | None = None  # To be raised once the graph has stopped.

    @cached_property
    def _earlier(self) -> list[tuple[Call, Message, bool]]:
        """A call that a stop cut off is asked for again on a retry, and its last result counts."""
        return [*{found[0].id: found for found in self._results_at_the_start()}.values()]

    def __call__(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        if asyncio._get_running_loop():  # An async node calls a tool that it cannot await.
            running.blocks_its_loop.add(self.agent)
        return self._call(copy_context(), tool, arguments)

    @off_loop
    def _call(self, node: Context, tool: Tool, arguments: dict[str, Any]) -> Any:
        if not tool.is_same_as(self.agent.tools.get(tool.name)):
            raise TypeError(f"Declare {tool.name} at the top of the graph's file, or in `tools`.")
        call = Call(tool.name, exact.dumps(to_jsonable_python(arguments), sort_keys=True))
        with self.storage.turn:
            call = Call(call.tool, call.text, node.run(self._name, call))
            try:
                result = self._recorded(call) or self._make(call)
            except OUTAGES as error:
                # The node might catch it, and go on as if the tool had failed.
                self.outage = error
                raise Suspended from error
        if result.outcome != "succeeded":
            raise CallFailed(result.content)
        return result.content if tool.returns_text else result.data

    def _name(self, call: Call) -> str:
        """An id for the call that is the same whenever this task runs again."""
        what = exact.dumps([_task(), call.tool, call.text])
        self._asked[what] += 1
        return f"call_{hashlib.sha256(f'{self._asked[what]}{what}'.encode()).hexdigest()[:24]}"

    def _recorded(self, call: Call) -> Message | None:
        """The call's earlier result. After a fork, ids differ, so it is matched by arguments."""
        for index, (asked, result, is_inherited) in enumerate(self._earlier):
            is_alike = (asked.tool, asked.text) == (call.tool, call.text)
            if asked.id == call.id or (is_inherited and is_alike):
                del self._earlier[index]
                return result
        return None

    def _make(self, call: Call) -> Message:
        lease = self.lease
        if self.outage or lease.is_released or lease.tip.asking:
            raise Suspended
        self._make_call(Message("assistant", calls=(call,)))
        if lease.is_released or lease.tip.asking:
            raise Suspended
        return lease.tip.recent[-1]

    def _results_at_the_start(self) -> Iterator[tuple[Call, Message, bool]]:
        branch = self.lease.run.branch
        with scope.of_organisation(branch.organisation_id):
            last = history.last_from_user(branch, self._began_at)
            first = max(self._checkpoint_at, last.position if last else 0) + 1
            since = [*history.read(branch, first, self._began_at)]
        unmasked = self.lease.tip.masks.unmask_message
        for asking, result in pairwise(since):
            is_inherited = result.branch_id != branch.pk
            # A fork between a call and its result closes the call without running it.
            was_cut = asking.branch_id != result.branch_id
            if asking.message.calls and result.message.role == "tool" and not was_cut:
                yield unmasked(asking.message).calls[0], unmasked(result.message), is_inherited


def _task() -> str:
    return str(get_config()["configurable"].get("checkpoint_ns"))
