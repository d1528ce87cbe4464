"""Answers a front end's requests about a chat, such as for its title.

They quote the user's words, on which an agent would act again. So a model answers with no tools,
and nothing is stored.
"""

from collections.abc import Sequence

from agentstate.accounts.models import Member
from agentstate.conversations.messages import Message
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.errors import StepFailed, TryLater
from agentstate.runtime.frontends.incoming import Said
from agentstate.runtime.llm.spending import Payer

# Open WebUI marks these in no way, so they are known by its templates.
_QUOTED_CHAT = "<chat_history>"
_OTHER_OPENINGS = (
    "Your task is to reflect the speaker's likely facial expression",
    "You have been provided with a set of responses from various models",
    "Available Tools:",
)


def is_one(said: Sequence[Said], instructions: str) -> bool:
    text = said[-1].text
    quotes_a_chat = (
        text.startswith("### Task:") and _QUOTED_CHAT in text and "<context>" not in text
    )
    return len(said) == 1 and (
        quotes_a_chat or any(prompt.startswith(_OTHER_OPENINGS) for prompt in (text, instructions))
    )


def answer(agent: Agent, text: str, instructions: str, *, by: Member) -> str:
    """The model's answer, or "" if there is no model or it fails. Front ends cope without one."""
    from agentstate.runtime.llm import failures, providers  # Slow to import, and large.

    if not (writer := registry.plain_model_of(agent, by)):
        return ""
    payer = Payer(by.organisation_id, by.pk, agent.name)
    try:
        reply = providers.request(
            writer,
            [Message("user", text)],
            instructions=instructions,
            payer=payer,
            longest=100_000,
            seconds=40,
        )
    except (StepFailed, TryLater, failures.TooLong):
        return ""
    return reply.content or ""
