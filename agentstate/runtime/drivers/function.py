"""The engineer's own functions in a step: one that chooses it, or one that writes instructions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from agentstate.conversations.messages import Message, new_call_id
from agentstate.core.database import OUTAGES
from agentstate.core.errors import describe
from agentstate.runtime.calls import functions
from agentstate.runtime.definitions.agents import Instructions, Step, Turn, as_reply
from agentstate.runtime.definitions.outputs import Output
from agentstate.runtime.errors import StepFailed

logger = logging.getLogger(__name__)


def ask(step: Step, turn: Turn, output: Output | None) -> tuple[Message, bool]:
    """Return the reply, and whether it is final."""
    with _failing_as("The agent"):
        reply = as_reply(functions.call(lambda: step(turn), {}), output)
        calls = tuple(
            replace(call, arguments=call.text, id=call.id or new_call_id()) for call in reply.calls
        )
    return Message("assistant", reply.text, calls), reply.final


def instructions(given: Instructions, turn: Turn) -> str | None:
    if not callable(given):
        return given
    with _failing_as("The agent's instructions"):
        text = functions.call(lambda: given(turn), {})
        if not isinstance(text, str | None):
            raise TypeError(f"the function returns text, not {text!r:.80}")
    return text


@contextmanager
def _failing_as(subject: str) -> Iterator[None]:
    try:
        yield
    except OUTAGES:
        raise
    except (Exception, SystemExit) as error:
        logger.exception("%s failed.", subject)
        raise StepFailed(f"{subject} failed: {describe(error)}"[:1000]) from error
