"""A reply's rating counts for the agent that gave it, which only its run knows."""

from typing import Any

from agentstate.conversations import branches, feedback
from agentstate.conversations.models import Conversation, Feedback


def rate(conversation: Conversation, checkpoint_id: int, **terms: Any) -> Feedback:
    """Rate a reply, with the arguments of `feedback.give`.

    An imported reply counts for no agent.
    """
    reply = branches.checkpoint_in(conversation, checkpoint_id)
    run = conversation.runs.filter(pk=reply.run_id).first() if reply.run_id else None
    return feedback.give(conversation, checkpoint_id, agent=run.agent if run else "", **terms)
