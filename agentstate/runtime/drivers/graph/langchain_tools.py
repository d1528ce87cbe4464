"""Sends a hosted graph's own LangChain tools through the ledger, wherever a node calls them.

LangChain's callbacks can watch a tool but cannot supply its result. So `BaseTool.run` and `arun`
are wrapped. Outside a hosted graph they behave as usual.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from agentstate.core import names
from agentstate.runtime.definitions import graphs
from agentstate.runtime.definitions.tools import CallFailed, SchemaTool
from agentstate.runtime.drivers.graph.values import as_json


@dataclass(frozen=True)
class Invocation:
    """One use of a LangChain tool."""

    tool: SchemaTool
    arguments: dict[str, Any]  # Without what LangGraph injects.
    tool_call_id: str | None  # If a model asked for it.
    run: Callable[[], Any]

    def answer(self, content: str, *, has_failed: bool) -> Any:
        """The value for the node when the result comes from the ledger instead of the tool."""
        if self.tool_call_id:
            about = {"name": self.tool.name, "tool_call_id": self.tool_call_id}
            return ToolMessage(content, status="error" if has_failed else "success", **about)
        if has_failed:
            raise CallFailed(content)
        return content


through_ledger: ContextVar[Callable[[Invocation], Any] | None] = ContextVar(
    "through_ledger", default=None
)
_run, _arun = BaseTool.run, BaseTool.arun


@wraps(_run)
def _run_through_ledger(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
    run = partial(_run, tool, tool_input, *args, **options)
    if (take := through_ledger.get()) and (asked := _invocation(tool, tool_input, options, run)):
        return take(asked)
    return run()


@wraps(_arun)
async def _arun_through_ledger(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
    start, loop = partial(_arun, tool, tool_input, *args, **options), asyncio.get_running_loop()

    def run() -> Any:
        return asyncio.run_coroutine_threadsafe(start(), loop).result()

    if (take := through_ledger.get()) and (asked := _invocation(tool, tool_input, options, run)):
        return await asyncio.to_thread(take, asked)
    return await start()


def _invocation(
    tool: BaseTool, given: Any, options: dict[str, Any], run: Callable[[], Any]
) -> Invocation | None:
    """Describe a tool's use.

    None for an agentstate tool, or for arguments that the tool rejects.
    """
    if graphs.our_tool_in(tool):
        return None
    try:
        tool._parse_input(
            dict(given) if isinstance(given, dict) else given, options.get("tool_call_id")
        )
    except (ValueError, TypeError):
        return None
    arguments = tool._filter_injected_args(given) if isinstance(given, dict) else {"input": given}
    only_reads = (tool.metadata or {}).get("effect") == "read"
    described = SchemaTool(
        names.for_tool(tool.name[:64]),
        description=tool.description,
        effect="read" if only_reads else "once",
    )
    return Invocation(described, as_json(arguments), options.get("tool_call_id"), run)


BaseTool.run, BaseTool.arun = _run_through_ledger, _arun_through_ledger  # type: ignore[method-assign, assignment]
