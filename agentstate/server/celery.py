import logging
from typing import Any
from uuid import UUID

from celery import Celery
from celery.worker import consumer, state
from kombu.transport import virtual

from agentstate.runtime.engine import loop, wakeups
from agentstate.server import jobs

logger = logging.getLogger(__name__)

# The scheduler sends a lost message again. kombu would leave it in a temporary file besides.
virtual.QoS.restore_at_shutdown = False


class Consumer(consumer.Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Reconnect within a second.

        Celery waits 2 to 30 seconds between tries, which delays every run.
        """

        def report(error: Exception, pause: float) -> None:
            if not pause:
                logger.warning("This worker will go on when the broker is back: %s", error)

        pauses = {"interval_start": 0, "interval_step": 0.2, "interval_max": 1}
        return conn.ensure_connection(report, callback=state.maybe_shutdown, **pauses)


app = Celery("agentstate", fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()


@app.task(name=wakeups.TASK)
def advance(run_id: str) -> None:
    loop.advance(UUID(run_id))


@app.task(name=wakeups.JOB_TASK)
def run_job(job_id: str) -> None:
    jobs.run(int(job_id))
