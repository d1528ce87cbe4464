"""Looking into conversations: what is going on in each, and what one step did and was given."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from agentstate.conversations import history, states
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Checkpoint, Conversation, Prompt
from agentstate.core import exact
from agentstate.runtime.context import effects
from agentstate.runtime.llm.compaction import Window
from agentstate.runtime.models import Run, RunStatus

STATES = {
    "running": [RunStatus.QUEUED, RunStatus.RUNNING],
    "waiting": [RunStatus.WAITING],
    "needs_attention": [RunStatus.NEEDS_ATTENTION],
}


_IS_ACTIVE = Q(finished_at=None, started_at__isnull=False, parent=None)


def _active() -> QuerySet[Run]:
    return Run.objects.filter(_IS_ACTIVE, conversation=OuterRef("pk"))


def with_state(conversations: QuerySet[Conversation]) -> QuerySet[Conversation]:
    """Annotate each conversation with `run_status`, the status of its newest active run."""
    newest = _active().order_by("-created_at").values("status")[:1]
    return conversations.annotate(run_status=Subquery(newest))


def add_statuses(conversations: list[Conversation]) -> list[Conversation]:
    """Like `with_state`, for conversations that have been read already."""
    if not conversations:
        return []
    active = Run.objects.filter(_IS_ACTIVE, conversation__in=conversations).order_by("created_at")
    statuses = dict(active.values_list("conversation", "status"))
    for conversation in conversations:
        vars(conversation)["run_status"] = statuses.get(conversation.pk)
    return conversations


def earlier_agents(conversation: Conversation) -> list[str]:
    """The agents that began one of the conversation's branches, other than its current agent."""
    first_run = Run.objects.filter(branch=OuterRef("pk")).order_by("created_at")
    began = conversation.own_branches.annotate(agent=Subquery(first_run.values("agent")[:1]))
    return sorted({*began.values_list("agent", flat=True)} - {None, conversation.agent})


def in_state(conversations: QuerySet[Conversation], state: str) -> QuerySet[Conversation]:
    return conversations.filter(Exists(_active().filter(status__in=STATES[state])))


@dataclass(frozen=True)
class Inspection:
    state: states.State
    changes: list[tuple[str, Any, Any]]
    prompt: dict[str, Any] | None  # The instructions and tools, if a model wrote this step.
    sent: list[Message]


def is_final_answer(checkpoint: Checkpoint) -> bool:
    """Whether it is a reply with which the agent ended its turn."""
    if checkpoint.message.role != "assistant" or checkpoint.message.calls:
        return False
    if checkpoint.run_id is None:  # Imported.
        return True
    following = checkpoint.branch.checkpoints.filter(position=checkpoint.position + 1)
    completed = Run.objects.filter(pk=checkpoint.run_id, status=RunStatus.COMPLETED)
    return completed.exists() and not following.filter(run_id=checkpoint.run_id).exists()


def inspect(checkpoint: Checkpoint) -> Inspection:
    branch, position = checkpoint.branch, checkpoint.position
    before, after = (history.state_at(branch, at) for at in (position - 1, position))
    asked = checkpoint.message.provider or {}
    is_kept = isinstance(asked.get("budget"), int)  # An imported one could say anything.
    prompts = Prompt.objects.filter(conversation=branch.conversation_id)
    prompt = (
        prompts.filter(digest=exact.clean(str(asked.get("prompt")))).first() if is_kept else None
    )
    # The window is a function of the path and the budget, so it need not be stored.
    sent = []
    if prompt:
        done = effects.for_the_agent(branch, until=checkpoint.created_at)
        unseen = done + effects.waiting_elsewhere(branch, at=checkpoint.created_at)
        sent = Window.at(branch, position - 1).with_notes(unseen, {}).messages(asked["budget"])
    return Inspection(
        after, states.difference(before, after), prompt.body if prompt else None, sent
    )
