"""Asks a model for one reply. The loop does the retries, so a wait holds no worker."""

import json
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from uuid import UUID

from pydantic_ai import messages as wire
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agentstate.accounts import scope
from agentstate.accounts.models import Member, ModelConnection
from agentstate.approvals import schemas
from agentstate.conversations.messages import CUT_OFF, Message
from agentstate.core import exact
from agentstate.core.leases import LeaseLost
from agentstate.memory import distillation
from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.sensitive import without_marks
from agentstate.runtime.errors import StepFailed, TryLater
from agentstate.runtime.llm import failures, models, prices, prompts
from agentstate.runtime.llm.spending import OverBudget, Payer, Usage
from agentstate.runtime.llm.streaming import Request
from agentstate.runtime.models import Run
from agentstate.runtime.reporting import telemetry
from agentstate.runtime.reporting.live import Draft

logger = logging.getLogger(__name__)

LONGEST_REQUEST = 3600
MAX_REPLY_LENGTH = 2_000_000
MAX_PAUSES = 20
NOTHING_TO_ADD = "The model had nothing to add."


def request(
    agent: Agent,
    messages: list[Message],
    *,
    instructions: str,
    payer: Payer | None,
    unless: threading.Event | None = None,
    tools: Sequence[dict[str, Any]] = (),
    cache: bool = False,
    draft: Draft | None = None,
    longest: int = MAX_REPLY_LENGTH,
    seconds: float = LONGEST_REQUEST,
) -> Message:
    model, settings = models.of(agent), models.settings(agent, cache=cache)
    parameters = ModelRequestParameters(function_tools=[*_definitions(exact.dumps(tools))])
    asking = Request(model, settings, parameters, draft or Draft(), longest, seconds)
    sent = prompts.to_wire(messages, instructions, model.system)
    ask = partial(_ask, asking, agent, payer, unless)
    response = _whole_turn(ask, sent)
    if not (messages and messages[-1].role == "tool" and _is_empty(response)):
        return _checked(response)

    # Claude may take its turn for finished once a tool has run. Asked again, it says the same.
    nudged = prompts.to_wire(
        [*messages, Message("user", prompts.GO_ON)], instructions, model.system
    )
    again = _whole_turn(ask, nudged)
    again = replace(again, usage=response.usage + again.usage)
    is_silent = _is_empty(again)
    reply = replace(prompts.from_wire(again), note=NOTHING_TO_ADD) if is_silent else _checked(again)
    return replace(reply, provider=(reply.provider or {}) | {"nudged": True})


def distil(instructions: str, material: str, member: Member, run_ids: set[UUID]) -> str:
    """Ask the model of these runs' agent to extract memories from their turns."""
    with scope.of_member(member):
        agents = [
            *map(registry.for_run, Run.objects.filter(pk__in=run_ids).distinct("agent", "version"))
        ]
    if not (agents and all(agents)):  # Which model is theirs is not known here.
        raise distillation.NotNow
    first, *others = filter(None, agents)
    if first.graph or any(other.graph or other.model != first.model for other in others):
        return "[]"  # No one model may be sent them all.
    if not (agent := registry.plain_model_of(first, member)):
        raise distillation.NotNow
    agent.model_settings["max_tokens"] = 4000
    try:
        reply = request(
            agent,
            [Message("user", material)],
            instructions=instructions,
            payer=Payer(member.organisation_id, member.pk, "(memory)"),
            longest=50_000,
            seconds=300,
        )
    except OverBudget as error:
        raise distillation.NotNow from error
    return reply.content or ""


def try_out(model: str | ModelConnection) -> str:
    """Ask the model for one word, as a test.

    Raises StepFailed or TryLater if it does not answer.
    """
    (agent := Agent("trial")).model = model
    asking = [Message("user", "Answer with one word.")]
    return request(agent, asking, instructions="", payer=None, seconds=60).content or ""


@lru_cache(maxsize=256)
def _definitions(tools: str) -> list[ToolDefinition]:
    """Tool definitions from JSON text.

    Cached, so that schemas are not rewritten for each request.
    """
    return [
        ToolDefinition(
            name=tool["name"],
            description=tool["description"] or None,
            parameters_json_schema=without_marks(schemas.portable(tool["parameters"])),
        )
        for tool in json.loads(tools)
    ]


def _whole_turn(
    ask: Callable[[list[wire.ModelMessage]], wire.ModelResponse], sent: list[wire.ModelMessage]
) -> wire.ModelResponse:
    """Ask until the turn is complete. Anthropic pauses a long turn with `pause_turn`."""
    response = ask(sent)
    for _ in range(MAX_PAUSES):
        if _ending(response) != "pause_turn":
            return response
        more = ask([*sent, response])
        parts, usage = [*response.parts, *more.parts], response.usage + more.usage
        response = replace(more, parts=parts, usage=usage)
    raise StepFailed(f"The model paused {MAX_PAUSES} times without ending its turn.")


def _ask(
    asking: Request,
    agent: Agent,
    payer: Payer | None,
    unless: threading.Event | None,
    sent: list[wire.ModelMessage],
) -> wire.ModelResponse:
    if payer:
        payer.require_budget()
    conversation_id = payer.conversation_id if payer else None
    began = time.monotonic()
    try:
        with telemetry.model_call(
            agent.name, asking.model, asking.settings, conversation_id
        ) as call:
            response = event_loops.wait_for(asking.stream(sent), "models", unless=unless)
            telemetry.describe_response(call.span, response)
    except event_loops.Abandoned:
        raise LeaseLost from None
    except StepFailed:
        raise
    except Exception as error:
        logger.warning("The model of %s failed: %s", agent.name, type(error).__name__)
        if payer:
            payer.note_failure(asking.model.model_name, time.monotonic() - began)
        raise failures.explain(error) from error
    if payer:
        name = response.model_name or asking.model.model_name
        payer.charge(name, _usage(response, asking.model), time.monotonic() - began)
    return response


def _usage(response: wire.ModelResponse, model: Model) -> Usage:
    used, cost = response.usage, response.usage.cost  # A gateway may have said what it charged.
    with suppress(LookupError, ValueError):  # No price is known for it at this address.
        cost = response.cost().total_price if cost is None else cost
    if cost is None and not models.is_ollama(model):
        cost = prices.by_name(used, response.model_name or "", model.model_name)
    cached = used.cache_read_tokens, used.cache_write_tokens
    return Usage(used.input_tokens, used.output_tokens, *cached, used.output_reasoning_tokens, cost)


def _ending(response: wire.ModelResponse) -> str | None:
    """The provider's own finish reason. pydantic-ai invents one for a stream that ends
    without any."""
    return (response.provider_details or {}).get("finish_reason")


def _is_empty(response: wire.ModelResponse) -> bool:
    has_ended = response.finish_reason == "stop" and _ending(response)
    return bool(has_ended and not ((response.text or "").strip() or response.tool_calls))


def _checked(response: wire.ModelResponse) -> Message:
    message, reason = prompts.from_wire(response), response.finish_reason
    if reason == "content_filter":
        raise StepFailed(failures.REFUSED)
    if reason == "error" or (_ending(response) is None and response.provider_url):
        raise TryLater("The model's answer was cut off.")
    if _ending(response) in {"model_context_window_exceeded", "model_length"}:
        raise failures.TooLong
    if reason == "length":
        if message.calls or not message.content:  # A call may lack some of its arguments.
            raise StepFailed(failures.OUT_OF_TOKENS)
        return replace(message, note=CUT_OFF)
    if not (message.content or message.calls):
        raise TryLater("The model's answer was empty.")
    return message
