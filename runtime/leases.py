"""A worker's hold on a run. It lasts while it is renewed, and fences every write by its epoch."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from uuid import UUID

from django.db import Error as DatabaseError
from django.db import connection, connections
from django.db.models import F

from accounts import clock, scope
from audit import exact
from conversations import changes, search
from conversations.history import Tip
from conversations.messages import Message
from conversations.state import State
from runtime import live
from runtime.models import Run, RunStatus

logger = logging.getLogger(__name__)

DURATION = timedelta(seconds=6)
RENEW_EVERY = 1.0

_APPEND = "SELECT append_step(%s, %s, %s, %s, %s, %s, %s, %s)"
_RENEW = """
WITH ours AS (
    SELECT id, epoch FROM runtime_run
    WHERE (id, epoch) IN (SELECT * FROM unnest(%s::uuid[], %s::int[]))
), renewed AS (
    UPDATE runtime_run SET due_at = agentstate_now() + %s * interval '1s' WHERE id IN (
        SELECT id FROM runtime_run WHERE (id, epoch) IN (SELECT * FROM ours)
        FOR NO KEY UPDATE SKIP LOCKED  -- One stuck run must not cost the others their leases.
    )
)
SELECT id, epoch FROM ours
"""


class LeaseLost(Exception):
    """The run was stopped, or another worker has it."""


class Lease:
    def __init__(self, run: Run, tip: Tip) -> None:
        self.run, self.tip, self.epoch = run, tip, run.epoch
        self.lost = threading.Event()

    @property
    def is_released(self) -> bool:
        return self.run.epoch != self.epoch

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """A transaction that commits only while the lease is ours."""
        with scope.of_organisation(self.run.organisation_id), connection.cursor() as cursor:
            # Frozen with these locks held, we would keep every other worker from the run.
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '5s'")
            try:
                changes.lock(self.run.conversation_id)
            except changes.Gone:
                raise LeaseLost from None
            cursor.execute(
                "SELECT stop_requested FROM runtime_run WHERE id = %s AND epoch = %s"
                " FOR NO KEY UPDATE",
                [self.run.pk, self.epoch],
            )
            if not (row := cursor.fetchone()):
                raise LeaseLost
            self.run.stop_requested = row[0]
            yield
            live.notify_on_commit(self.run.conversation_id)

    def new_draft(self) -> live.Draft:
        key = live.Draft.key_for(self.run.pk, self.epoch, self.tip.position + 1)
        return live.Draft(self.run.conversation_id, key)

    def append_step(self, message: Message, state: State, agent_version: str) -> int:
        """Save the agent's reply. The hot path: scope, fence, insert and index in one statement."""
        run, columns = self.run, self.tip.next(message, state)
        change = columns["state_change"]
        values = [
            run.organisation_id,
            run.pk,
            self.epoch,
            columns["position"],
            agent_version,
            exact.dumps(columns["payload"]),
            change and exact.dumps(change),
            " ".join(search.terms_of(message, run.conversation_id, run.owner_id)),
        ]
        database = connections["default"]
        with database.wrap_database_errors:
            if database.in_atomic_block:
                (checkpoint_id,) = database.connection.execute(_APPEND, values).fetchone()
            else:  # Straight from the pool: Django's own checkout costs as much as the write.
                with database.pool.connection() as pooled:  # type: ignore[attr-defined]
                    (checkpoint_id,) = pooled.execute(_APPEND, values).fetchone()
                live.notify(run.conversation_id)
        if checkpoint_id is None:
            raise LeaseLost
        self.tip.advance(message, state)
        run.steps, run.failures = run.steps + 1, 0
        return int(checkpoint_id)


@contextmanager
def claimed(run_id: UUID) -> Iterator[Lease | None]:
    """Gives None if the run is not due: it waits, has ended, or a live worker has it."""
    with scope.everywhere():
        due = Run.objects.filter(pk=run_id, due_at__lte=clock.Now())
        free = due.select_for_update(no_key=True, skip_locked=True)
        lease = None
        if Run.objects.filter(pk__in=free).update(
            status=RunStatus.RUNNING, detail="", epoch=F("epoch") + 1, due_at=clock.after(DURATION)
        ):
            run = Run.objects.select_related("branch", "sender", "conversation").get(pk=run_id)
            lease = Lease(run, Tip.of(run.branch))
            live.notify_on_commit(run.conversation_id)
    if lease is None:
        yield None
        return
    _held().add(lease)
    try:
        yield lease
    finally:
        _held().discard(lease)


@cache
def _held() -> set[Lease]:
    """This process's leases, which one thread renews together."""
    leases: set[Lease] = set()
    threading.Thread(target=_renew_forever, args=[leases], name="leases", daemon=True).start()
    return leases


def _renew_forever(held: set[Lease]) -> None:
    while True:
        time.sleep(RENEW_EVERY)
        if leases := list(held):
            try:
                _renew(leases)
            except DatabaseError as error:
                logger.warning("Could not renew leases: %s", error)


def _renew(leases: list[Lease]) -> None:
    with scope.everywhere(), connection.cursor() as cursor:
        run_ids, epochs = [lease.run.pk for lease in leases], [lease.epoch for lease in leases]
        cursor.execute(_RENEW, [run_ids, epochs, DURATION.total_seconds()])
        ours = set(cursor.fetchall())
    for lease in leases:
        if (lease.run.pk, lease.epoch) not in ours:
            lease.lost.set()
