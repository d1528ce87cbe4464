"""A run's entries in the audit record."""

from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.runtime.models import Run


def record_run_event(run: Run, action: str, by: Member | None) -> None:
    record(
        action,
        run.organisation_id,
        actor=by,
        user_id=run.sender_id,
        agent=run.agent,
        conversation_id=run.conversation_id,
        run_id=run.pk,
        content={"detail": run.detail} if run.detail else None,
    )
