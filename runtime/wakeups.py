"""Asks a worker to look at a run. A lost request costs a second: the sweeper sends another."""

import logging
from uuid import UUID

import redis
from celery import current_app
from django.conf import settings
from django.db import transaction
from kombu.exceptions import KombuError

from accounts import clock, scope
from runtime import live
from runtime.models import Run

logger = logging.getLogger(__name__)

TASK = "agentstate.advance"
BACKLOG = 200  # The sweeper adds no message to a longer queue, so an outage cannot fill Valkey.


def wake_on_commit(run_id: UUID) -> None:
    transaction.on_commit(lambda: wake(run_id))


def wake(run_id: UUID) -> None:
    try:
        current_app.send_task(TASK, [str(run_id)], ignore_result=True, retry=False)
    except (KombuError, redis.RedisError, OSError) as error:
        logger.warning("Run %s will start when the broker is back: %s", run_id, error)


def wake_due() -> None:
    room = BACKLOG - live.client().llen(settings.CELERY_TASK_DEFAULT_QUEUE)
    with scope.everywhere():
        due = Run.objects.filter(due_at__lte=clock.Now()).order_by("due_at")
        run_ids = list(due.values_list("pk", flat=True)[: max(room, 0)])
    for run_id in run_ids:
        wake(run_id)
