"""Internal: puts the Agents SDK's approved calls in the ledger, with what really came of each."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from agents import RunHooks

from agentstate_client.tools import Attempt

Invoke = Callable[[Any, str], Awaitable[Any]]
_approved: ContextVar[dict[str, Attempt] | None] = ContextVar("approved", default=None)


@contextmanager
def through_ledger(by_call_id: dict[str, Attempt]) -> Iterator[None]:
    token = _approved.set(dict(by_call_id))
    try:
        yield
    finally:
        _approved.reset(token)


class Hooks(RunHooks[Any]):
    """Wraps each tool as it starts, because an MCP server's tools are recreated for every turn."""

    def __init__(self, theirs: RunHooks[Any] | None) -> None:
        self._theirs = theirs or RunHooks()
        for name in dir(RunHooks):
            if name.startswith("on_") and name != "on_tool_start":
                setattr(self, name, getattr(self._theirs, name))

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        if getattr(context, "tool_call_id", None) in (_approved.get() or {}):
            # The SDK's invoker turns an exception into a result, so the wrapper goes inside it.
            has_invoker = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
            holder, name = (
                (tool.on_invoke_tool, "_invoke_tool_impl")
                if has_invoker
                else (tool, "on_invoke_tool")
            )
            if not hasattr(invoke := getattr(holder, name), "is_in_ledger"):
                setattr(holder, name, _recording(invoke))
        await self._theirs.on_tool_start(context, agent, tool)


def _recording(invoke: Invoke) -> Invoke:
    @wraps(invoke)
    async def recorded(context: Any, arguments: str) -> Any:
        if not (attempt := (_approved.get() or {}).pop(context.tool_call_id, None)):
            return await invoke(context, arguments)
        if not await asyncio.to_thread(attempt.begin):
            return attempt.earlier_result
        try:
            with attempt.holding():
                result = await invoke(context, arguments)
        except Exception as error:
            await asyncio.to_thread(attempt.fail, error)
            raise
        return await asyncio.to_thread(attempt.succeed, result)

    vars(recorded)["is_in_ledger"] = True
    return recorded
