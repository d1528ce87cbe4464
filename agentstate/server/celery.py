from uuid import UUID

from celery import Celery

from agentstate.runtime.engine import loop, wakeups
from agentstate.runtime.rehearsal import work

app = Celery("agentstate", fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()


@app.task(name=wakeups.TASK)
def advance(run_id: str) -> None:
    loop.advance(UUID(run_id))


@app.task(name=work.TASK)
def rehearse(rehearsal_id: str) -> None:
    work.advance(UUID(rehearsal_id))
