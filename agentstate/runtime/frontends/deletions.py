"""Deletes one run, for protocols that offer that. Its messages stay if the chat has other runs."""

from agentstate.accounts.models import Member
from agentstate.conversations import access, branches
from agentstate.conversations.changes import record_change
from agentstate.runtime.engine import stopping
from agentstate.runtime.models import Run
from agentstate.runtime.privacy import retention


def is_deleted(run: Run) -> bool:
    return bool((run.asked_with or {}).get("deleted"))


def delete_run(run: Run, *, by: Member) -> None:
    """Stop a run and delete its request.

    An implicitly created chat is deleted with its last run.
    """
    access.require_owner(run.conversation, by)
    with branches.taking_part(run.conversation, by) as conversation:
        retention.require_unheld(conversation)
        stopping.stop(run, by=by)
        Run.objects.filter(pk=run.pk).update(asked_with={"deleted": True})
        was_implicit = conversation.exchanges.exists()
        left = conversation.runs.filter(parent=None).only("asked_with", "conversation")
        if was_implicit and all(map(is_deleted, left)):
            retention.delete(conversation, by=by)
        else:
            record_change("run.deleted", conversation, by, run_id=run.pk)
