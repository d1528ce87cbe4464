"""Works out, at the gate, which undo a call has and when that falls due."""

import logging
from datetime import timedelta
from typing import Any, NamedTuple

from agentstate.conversations.states import State
from agentstate.core import exact
from agentstate.core.refusals import NotAllowed
from agentstate.runtime.calls import functions, tool_context, tool_errors
from agentstate.runtime.definitions import expiry
from agentstate.runtime.definitions.tools import Tool
from agentstate.runtime.models import ToolCall

logger = logging.getLogger(__name__)


class Plan(NamedTuple):
    undo_tool: str = ""
    undo_after: timedelta | None = None


def plan(tool: Tool, call: ToolCall, arguments: dict[str, Any], state: State) -> Plan:
    """What the tool declares for these real arguments. If that fails, the call must not run."""
    if not tool.undo:
        return Plan()
    if not callable(tool.undo_after):
        return Plan(tool.undo.name, tool.undo_after)
    values, ctx = tool.parameters.values(arguments), tool_context.context(call, lambda: state)
    try:
        period = functions.call(tool.undo_after, tool.bind(tool.undo_after, values, ctx))
        return Plan(tool.undo.name, expiry.checked(period))
    except Exception as error:
        logger.exception("The undo_after of %s failed.", tool.name)
        cause = exact.clean(tool_errors.describe(error, call.run))
        raise NotAllowed(f"It is not known when to undo it ({cause}).") from error
