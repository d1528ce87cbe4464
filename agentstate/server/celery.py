from uuid import UUID

from celery import Celery

from agentstate.runtime.engine import loop, wakeups

app = Celery("agentstate", fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()


@app.task(name=wakeups.TASK)
def advance(run_id: str) -> None:
    loop.advance(UUID(run_id))
