from typing import Any

from django.dispatch import receiver

from approvals.models import ApprovalRequest
from approvals.signals import changed
from runtime import live, runs
from runtime.models import Run, RunStatus


@receiver(changed)
def wake_waiting_run(request: ApprovalRequest, **kwargs: Any) -> None:
    """A run that is not waiting yet will see the decision itself, under the same lock."""
    live.notify_on_commit(request.conversation_id or request.pk)
    if request.run_id and not request.is_pending:
        waiting = Run.objects.filter(pk=request.run_id, status=RunStatus.WAITING, due_at=None)
        if run := waiting.first():
            runs.resume(run)
