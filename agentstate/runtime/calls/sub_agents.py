"""The result of a call whose tool is an agent."""

from dataclasses import replace

from agentstate.conversations import artifacts, history
from agentstate.conversations.masks import Masks
from agentstate.core import exact
from agentstate.runtime.calls import results
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.context import effects
from agentstate.runtime.models import MAY_HAVE_TAKEN_EFFECT, Run, RunStatus, ToolCall
from agentstate.runtime.models.undos import TAKEN_BACK
from agentstate.runtime.transitions import CallStatus


def outcome(child: Run) -> Outcome:
    """The result that the calling agent gets for a sub-agent's finished run."""
    if child.status == RunStatus.CANCELLED:
        return stopped(child)
    if child.status == RunStatus.FAILED:
        return Outcome(CallStatus.FAILED, f"{child.agent} failed. {child.detail} {_done_by(child)}")
    # As it is stored, with its masks: the caller may not know yet of the values behind them.
    (last,) = history.messages(child.branch, history.length(child.branch))
    answer = last.content or ""
    told = results.success(answer, None, child, Masks(child))
    named = artifacts.named_in(child.conversation, answer)
    return replace(told, attachments=(*told.attachments, *named))


def stopped(child: Run) -> Outcome:
    return Outcome(CallStatus.CANCELLED, f"{child.agent} was stopped. {_done_by(child)}")


def _done_by(child: Run) -> str:
    """List a sub-agent's actions. The caller cannot see its messages, and might assume none."""
    calls = ToolCall.objects.filter(run__in=child.with_descendants())
    calls = calls.filter(MAY_HAVE_TAKEN_EFFECT | effects.UNSURE)
    lists = {
        "It had taken these actions, which were not undone": calls.exclude(TAKEN_BACK),
        "These actions of it are undone, or being undone": calls.filter(TAKEN_BACK),
    }
    sentences = [
        f"{lead}: {exact.dumps([effect.for_a_model() for effect in done])}"
        for lead, among in lists.items()
        if (done := effects.listed(among))
    ]
    return " ".join(sentences) or "It changed nothing."
