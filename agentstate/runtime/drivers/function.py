"""A step that the engineer's own function chooses."""

import logging
import uuid
from dataclasses import replace

from agentstate.conversations.messages import Message
from agentstate.core.database import OUTAGES
from agentstate.runtime.calls import invocation
from agentstate.runtime.definitions.agents import Step, Turn, as_reply
from agentstate.runtime.errors import StepFailed

logger = logging.getLogger(__name__)


def ask(step: Step, turn: Turn) -> tuple[Message, bool]:
    """Return the reply, and whether it is final."""
    try:
        reply = as_reply(invocation.call(lambda: step(turn), {}))
        calls = tuple(
            replace(call, arguments=call.text, id=call.id or f"call_{uuid.uuid4().hex[:24]}")
            for call in reply.calls
        )
    except OUTAGES:
        raise
    except (Exception, SystemExit) as error:
        logger.exception("An agent's step function failed.")
        raise StepFailed(f"The agent failed: {type(error).__name__}: {error}"[:1000]) from error
    return Message("assistant", reply.text, calls), reply.final
