"""One streamed request to a model. The loop does the retries, so a wait holds no worker."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any

from pydantic_ai import exceptions as errors
from pydantic_ai import messages as wire
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.tools import ToolDefinition

from agentstate.conversations.messages import Message
from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.errors import LeaseLost, StepFailed, TryLater
from agentstate.runtime.llm import prompts
from agentstate.runtime.reporting import telemetry
from agentstate.runtime.reporting.live import Draft

logger = logging.getLogger(__name__)

SILENCE = 300  # Seconds without a byte before a request counts as cut.
LONGEST_REQUEST = 3600
LONGEST_RETRY_AFTER = 3600
MAX_REPLY_LENGTH = 2_000_000
REFUSED = "The model's provider refused to answer this."
OUT_OF_TOKENS = "The model ran out of output tokens. Raise max_tokens in its model_settings."


class TooLong(Exception):
    """The provider says that the request does not fit the model's context."""


def request(
    agent: Agent,
    messages: list[Message],
    *,
    instructions: str,
    unless: threading.Event | None = None,
    tools: Sequence[dict[str, Any]] = (),
    draft: Draft | None = None,
    longest: int = MAX_REPLY_LENGTH,
    seconds: float = LONGEST_REQUEST,
) -> Message:
    definitions = [
        ToolDefinition(
            name=tool["name"],
            description=tool["description"] or None,
            parameters_json_schema=tool["parameters"],
        )
        for tool in tools
    ]
    sent, model = prompts.to_wire(messages, instructions), agent.chosen_model
    streamed = _stream(agent, sent, definitions, draft or Draft(), longest, seconds)
    try:
        with telemetry.model_call(agent.name, getattr(model, "model_name", str(model))) as observed:
            response = event_loops.wait_for(streamed, "models", unless=unless)
            for direction in ("input", "output"):
                count = getattr(response.usage, f"{direction}_tokens")
                observed.span.set_attribute(f"gen_ai.usage.{direction}_tokens", count)
                telemetry.TOKENS.labels(agent.name, direction).inc(count)
    except event_loops.Abandoned:
        raise LeaseLost from None
    except StepFailed:
        raise
    except Exception as error:
        logger.warning("The model of %s failed: %s", agent.name, type(error).__name__)
        raise _explain(error) from error

    return _whole(response)


def _whole(response: wire.ModelResponse) -> Message:
    message, ending = prompts.from_wire(response), response.finish_reason
    if ending == "content_filter":
        raise StepFailed(REFUSED)
    # pydantic-ai makes up a finish reason for a stream that ends without one; the details do not.
    is_unfinished = "finish_reason" not in (response.provider_details or {})
    if ending == "error" or (is_unfinished and response.provider_url):
        raise TryLater("The model's answer was cut off.")
    if ending == "length":
        if message.calls or not message.content:  # A call may lack some of its arguments.
            raise StepFailed(OUT_OF_TOKENS)
        return replace(message, note="Cut off at the model's limit of output tokens.")
    if not (message.content or message.calls):
        raise TryLater("The model's answer was empty.")
    return message


async def _stream(
    agent: Agent,
    sent: list[wire.ModelMessage],
    tools: list[ToolDefinition],
    draft: Draft,
    longest: int,
    seconds: float,
) -> wire.ModelResponse:
    chosen = agent.chosen_model
    assert chosen
    settings: Any = {"timeout": SILENCE, "max_retries": 0} | agent.model_settings
    length = 0
    async with (
        asyncio.timeout(seconds),
        model_request_stream(
            _named_model(chosen) if isinstance(chosen, str) else chosen,
            sent,
            model_settings=settings,
            model_request_parameters=ModelRequestParameters(function_tools=tools),
        ) as stream,
    ):
        async for event in stream:
            match getattr(event, "delta", None) if event.event_kind != "part_start" else event.part:
                case wire.TextPart(content=text) | wire.TextPartDelta(content_delta=text):
                    draft.write(text)
                case wire.ThinkingPart(content=idea) | wire.ThinkingPartDelta(content_delta=idea):
                    draft.write(reasoning=idea or "")
                case wire.ToolCallPartDelta(args_delta=str(arguments)):
                    length += len(arguments)
            if length + len(draft.text) + len(draft.reasoning) > longest:
                raise StepFailed(f"The model's answer ran past {longest:,} characters.")
        return stream.get()


@cache
def _named_model(name: str) -> Model:
    try:
        return infer_model(name)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise StepFailed(f"The model {name} cannot be used: {cause}") from error


def _explain(error: Exception) -> StepFailed | TryLater | TooLong:
    """Classify a provider's error, in our own words wherever its own could quote a key."""
    status = getattr(error, "status_code", None)
    seconds = getattr(error, "retry_after", None)
    after = timedelta(seconds=min(seconds, LONGEST_RETRY_AFTER)) if seconds else None
    if isinstance(error, errors.ModelAuthenticationError) or status in {401, 403}:
        return StepFailed("The model's provider refused the API key. Check it, then retry.")
    if isinstance(error, errors.ModelQuotaExceededError):
        return StepFailed("The account at the model's provider has used up its quota.")
    if isinstance(error, errors.ModelContextWindowExceededError):
        return TooLong()
    if isinstance(error, errors.ContentFilterError):
        return StepFailed(REFUSED)
    if isinstance(error, errors.OutputTokenLimitExceeded):
        return StepFailed(OUT_OF_TOKENS)
    if status == 429:
        return TryLater("The model's provider is limiting requests.", after=after)
    if status and (status >= 500 or status in {408, 409}):
        return TryLater(f"The model's provider answered with error {status}.", after=after)
    if status or isinstance(error, errors.ModelRequestRejectedError | errors.UserError):
        body = getattr(error, "body", None)
        said = body.get("message", body) if isinstance(body, dict) else body or error
        return StepFailed(f"The model's provider refused the request: {said}"[:1000])
    return TryLater("The connection to the model's provider failed.", after=after)


def distil(instructions: str, material: str) -> str:
    """Ask the installation's model to distil memories, with a bound on its answer."""
    agent = Agent("distillation", model_settings={"max_tokens": 4000})
    asking = [Message("user", material)]
    reply = request(agent, asking, instructions=instructions, longest=50_000, seconds=300)
    return reply.content or ""
