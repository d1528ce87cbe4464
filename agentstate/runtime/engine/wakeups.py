"""Asks a worker to look at a run. If the request is lost, the scheduler soon sends another."""

import logging
from uuid import UUID

from celery import current_app
from django.conf import settings
from django.db import connection, transaction
from kombu.exceptions import KombuError

from agentstate.accounts import scope
from agentstate.core import valkey
from agentstate.runtime.reporting import presence

logger = logging.getLogger(__name__)

TASK, JOB_TASK = "agentstate.advance", "agentstate.job"
BACKLOG = 200  # The scheduler adds no message to a longer queue, so an outage cannot fill Valkey.

# Organisations take turns, each with as many runs as it has room for. Within one, the member with
# the fewest at work goes first.
_DUE = """
SELECT due.id FROM accounts_organisation o CROSS JOIN LATERAL (
    SELECT least(coalesce(o.max_runs, %(default)s), %(capacity)s::int) AS places,
        running_in(o.id) AS taken OFFSET 0
) here CROSS JOIN LATERAL (
    SELECT id, row_number() OVER (ORDER BY coalesce(held, 0) + place, due_at) AS turn FROM (
        SELECT id, due_at, sender_id, row_number() OVER (PARTITION BY sender_id ORDER BY due_at)
        FROM runtime_run WHERE organisation_id = o.id AND due_at <= agentstate_now()
    ) waiting (id, due_at, sender_id, place)
    LEFT JOIN running_by_member(o.id) USING (sender_id)
    WHERE place <= room_for_member(places, taken, coalesce(held, 0))
    ORDER BY turn LIMIT least(%(room)s, greatest(0, places - taken))
) due
WHERE %(only)s::bigint IS NULL OR o.id = %(only)s ORDER BY turn LIMIT %(room)s
"""


def wake_on_commit(job_id: UUID | int, *, task: str = TASK) -> None:
    transaction.on_commit(lambda: wake(job_id, task=task))


def wake(job_id: UUID | int, *, task: str = TASK) -> None:
    if not current_app.conf.broker_url:  # As in a command. Celery would try RabbitMQ on localhost.
        return
    try:
        current_app.send_task(task, [str(job_id)], ignore_result=True, retry=False)
    except (KombuError, *valkey.OUTAGES) as error:
        logger.warning("%s will start when the broker is back: %s", job_id, error)


def wake_due() -> None:
    for run_id in due(BACKLOG - backlog()):
        wake(run_id)


def backlog() -> int:
    """How many messages no worker has taken yet."""
    return valkey.client().llen(settings.CELERY_TASK_DEFAULT_QUEUE)


def due(room: int, organisation_id: int | None = None) -> list[UUID]:
    values = {
        "room": max(room, 0),
        "default": settings.AGENTSTATE_MAX_RUNS,
        "capacity": presence.capacity(),
        "only": organisation_id,
    }
    with scope.everywhere(), connection.cursor() as cursor:
        return [run_id for (run_id,) in cursor.execute(_DUE, values)]
