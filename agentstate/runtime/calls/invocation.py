"""Runs a tool or its `reconcile` function, and turns the result or exception into an outcome."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from django.db import connection

from agentstate.conversations.masks import Masks, masks_in
from agentstate.conversations.states import State
from agentstate.conversations.tips import Tip
from agentstate.core import database
from agentstate.core.refusals import Invalid
from agentstate.runtime.calls import functions, results, suspects, tool_context, tool_errors
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.concurrency.timeouts import Countdown
from agentstate.runtime.definitions.tools import DidNotHappen, Tool
from agentstate.runtime.models import ToolCall
from agentstate.runtime.transitions import CallStatus

logger = logging.getLogger(__name__)


def run_tool(
    tool: Tool,
    started: ToolCall,
    state: Callable[[], State],
    report: Callable[..., None],
    countdown: Countdown | None,
    masks: Masks,
) -> Outcome:
    ctx = tool_context.context(started, copy := tool_context.StateCopy(state, countdown), report)
    wait = partial(
        functions.await_result, countdown=countdown, if_blocking=partial(_blocks_its_loop, started)
    )
    given = masks.unmask(started.arguments)
    try:
        require_no_masks(given)
        arguments = tool.bind(tool.function, tool.parameters.values(given), ctx)
        if tool.effect == "transactional":
            with ctx.database():
                result = functions.call_to_the_end(tool.function, arguments, wait)
                connection.check_constraints()  # A deferred one must fail the tool, not the run.
        else:
            result = functions.call_to_the_end(tool.function, arguments, wait)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        logger.info("The tool %s raised.", tool.name, exc_info=True)
        return _through_outages(tool_errors.failure)(started, error, masks)
    outcome = _through_outages(results.success)(
        result, copy.made, started.run, masks, tool.result_marks
    )
    return replace(outcome, from_documents=True) if tool.reads_documents else outcome


def reconcile(tool: Tool | None, doubtful: ToolCall, tip: Tip) -> Outcome | None:
    """What the tool's `reconcile` function says happened, if it has one and it can tell."""
    if not (tool and tool.reconcile):
        return None
    ctx = tool_context.context(doubtful, lambda: tip.state)
    try:
        require_no_masks(given := tip.masks.unmask(doubtful.arguments))
        values = tool.parameters.values(given)
        result = functions.call_to_the_end(
            tool.reconcile, tool.bind(tool.reconcile, values, ctx), functions.await_result
        )
    except DidNotHappen as error:
        return Outcome(CallStatus.FAILED, tool_errors.describe(error, doubtful.run, tip.masks))
    except Exception:
        logger.exception("The reconcile function of %s failed.", tool.name)
        return None
    if result is None or (result == [] and inspect.isgeneratorfunction(tool.reconcile)):
        return None
    state = None if doubtful.run.origin else ctx.state
    return results.success(result, state, doubtful.run, tip.masks, tool.result_marks)


def _through_outages(function: Callable[..., Outcome]) -> Callable[..., Outcome]:
    """Retry `function` during an outage.

    Masking may write, and the tool's result must not be lost.
    """
    return function if connection.in_atomic_block else _retrying(function)


_retrying = cache(database.retry_during_outage)


def require_no_masks(unmasked: Any) -> None:
    """Refuse arguments that still hold a mask. An imported chat has masks without their values."""
    if masks_in(unmasked):
        raise Invalid(
            "A mask stands for a value that this chat does not have. Ask the user for it."
        )


def _blocks_its_loop(call: ToolCall) -> None:
    logger.warning("The async tool %s blocks its event loop, so it will be kept apart.", call.tool)
    suspects.add(call.run.agent, call.tool, suspects.CONFIRMED_FOR)
