from typing import Any
from uuid import UUID

from django.dispatch import receiver

from approvals import signals
from approvals.models import ApprovalRequest
from conversations import changes
from runtime import live, runs
from runtime.models import Run, RunStatus


@receiver(changes.changed)
def tell_open_pages(conversation_id: UUID, **kwargs: Any) -> None:
    live.notify_on_commit(conversation_id)


@receiver(signals.changed)
def wake_waiting_run(request: ApprovalRequest, **kwargs: Any) -> None:
    """A run that is not waiting yet will see the decision itself, under the same lock."""
    live.notify_on_commit(request.conversation_id or request.pk)
    if request.run_id and not request.is_pending:
        waiting = Run.objects.filter(pk=request.run_id, status=RunStatus.WAITING, due_at=None)
        if run := waiting.first():
            runs.resume(run)
