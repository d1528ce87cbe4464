from uuid import UUID

from celery import shared_task

from agentstate.runtime.engine import loop, wakeups


@shared_task(name=wakeups.TASK)
def advance(run_id: str) -> None:
    loop.advance(UUID(run_id))
