"""Does jobs in the test's own process, as a worker would."""

from agentstate.accounts import scope
from agentstate.core import clock
from agentstate.jobs import running
from agentstate.jobs.models import Job
from agentstate.server.jobs import HANDLERS


def run_due(kind, handler=None):
    """Each lane's, until it has none or one fails."""
    with scope.everywhere():
        due = Job.objects.filter(kind=kind, due_at__lte=clock.Now())
        firsts = due.order_by("lane", "-is_held", "due_at", "pk").distinct("lane")
        job_ids = list(firsts.values_list("pk", flat=True))
    for job_id in job_ids:
        running.run_lane(job_id, handler or HANDLERS[kind])


def distil_due(ask):
    from agentstate.memory import distillation

    run_due("distillation", lambda lease: distillation.distil(lease, ask))


def cancel_all(kind):
    """Those that other tests have left."""
    with scope.everywhere():
        Job.objects.filter(kind=kind).delete()
