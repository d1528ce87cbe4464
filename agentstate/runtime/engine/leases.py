"""A worker's hold on a run. It lasts while it is renewed, and every write checks its epoch."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.dispatch import Signal

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import history
from agentstate.conversations.models import Branch, Conversation
from agentstate.conversations.tips import Tip
from agentstate.core import background, database
from agentstate.core.connections import prepared_statements
from agentstate.core.leases import LeaseLost, draining, renewal_interval
from agentstate.runtime.context import secrets
from agentstate.runtime.engine import permissions, runs
from agentstate.runtime.engine.keeper import LeaseKeeper, is_frozen
from agentstate.runtime.llm.spending import Payer
from agentstate.runtime.models import Phase, Run, RunStatus
from agentstate.runtime.reporting import live, presence, step_notices

logger = logging.getLogger(__name__)


committing = Signal()  # Sent before and after each commit of a run: where tests crash it.

# One statement: a transaction that a busy worker left open would hold every one of its runs.
_RENEW = "SELECT * FROM renew_leases(%s::uuid[], %s::int[], %s)"
_LOAD = """
FROM runtime_run JOIN accounts_member ON accounts_member.id = sender_id
JOIN conversations_branch ON conversations_branch.id = branch_id
JOIN conversations_conversation ON conversations_conversation.id = runtime_run.conversation_id
WHERE runtime_run.id = %s AND epoch = %s
"""

_keeper: LeaseKeeper | None = None
_held: set["Lease"] = set()  # This process's leases, which one thread renews together.
_has_renewer = threading.Lock()  # Taken once, and never released.


class Lease:
    def __init__(
        self, run: Run, tip: Tip, *, follows_crash: bool = False, is_crowded: bool = False
    ) -> None:
        self.run, self.tip, self.epoch = run, tip, run.epoch
        self.follows_crash, self.is_crowded = follows_crash, is_crowded
        self.lost = threading.Event()
        # Losing a right stops one's runs. But this one may have been sent at that very moment, or
        # a deploy may have kept its agent to other organisations.
        self.lost_right: str | None = None
        self.process_id: int | None = None  # Of a child that works under it: see isolation.py.
        self._began = time.monotonic()
        self._announced = tip.position  # How far its notices have carried the branch.

    @property
    def is_released(self) -> bool:
        return self.run.epoch != self.epoch

    @property
    def must_release(self) -> bool:
        return self.run.paused or draining.is_set()

    @property
    def payer(self) -> Payer:
        return Payer.of(self.run)

    @property
    def worked(self) -> timedelta:
        return self.run.worked + timedelta(seconds=time.monotonic() - self._began)

    def reload(self) -> None:
        """Read the run and the tip again, after another process or a failed write changed them."""
        run = self.run
        columns = [field.name for field in Run._meta.concrete_fields if not field.is_relation]
        with scope.of_organisation(run.organisation_id):
            try:
                run.refresh_from_db(fields=columns)
            except Run.DoesNotExist:
                raise LeaseLost from None
            if history.length(run.branch) != self.tip.position:
                self.tip = Tip.of(run.branch, run.sender_id)

    @contextmanager
    def fenced(self, *, is_news: bool = True) -> Iterator[None]:
        """A transaction that commits only while the lease is ours. Open pages hear of news."""
        run = self.run
        with scope.set_by_function(run.organisation_id), prepared_statements():
            run.stop_requested, run.paused = self.write("fence", run.conversation_id)
            yield
            if is_news:
                self.announce()
            committing.send(Lease)
        committing.send(Lease)

    def announce(self) -> None:
        """Send the run's latest steps to open streams, once they have committed."""
        run, position = self.run, self.tip.position
        with scope.of_organisation(run.organisation_id, atomic=False):
            notice = step_notices.compose(run, after=self._announced, position=position)
            live.notify_on_commit(run.conversation_id, notice, urgent=self.is_released)
        self._announced = position

    def write(self, function: str, *values: Any, is_news: bool = True) -> tuple[Any, ...]:
        """Call a SQL function that sets the scope, checks the epoch and writes, all at once."""
        run, is_whole = self.run, not connection.in_atomic_block
        if is_whole:
            committing.send(Lease)
        arguments = [run.organisation_id, run.pk, self.epoch, *values]
        placeholders = ", ".join(["%s"] * len(arguments))
        row = database.fetch_one(f"SELECT * FROM {function}({placeholders})", arguments)
        if row is None:
            raise LeaseLost
        if is_whole and is_news:  # Not the step itself: a function may take a thousand a second.
            live.notify(run.conversation_id)
        if is_whole:
            committing.send(Lease)
        return row

    def new_draft(self) -> live.Draft:
        key = live.Draft.key_for(self.run.pk, self.epoch, self.tip.position + 1)
        return live.Draft(self.run.conversation_id, key)

    # For drivers, which cannot import the engine. Call these inside `fenced`.

    def count_tokens(self, tokens: tuple[int, int]) -> None:
        runs.note_progress(self.run, tokens)

    def wait(self) -> None:
        runs.wait(self.run, Phase.AWAITING_DECISION)

    def finish(self, status: RunStatus, detail: str = "", output: Any = None) -> None:
        runs.finish(self.run, status, detail, output=output)


def start_keeper(password_from: str) -> None:
    """Start the process that renews this worker's leases while it is busy: see keeper.py."""
    global _keeper
    given = connection.get_connection_params().items()
    options = {name: value for name, value in given if isinstance(value, str | int)}
    _keeper = LeaseKeeper(
        {"connect_timeout": 3} | options, password_from, settings.AGENTSTATE_LEASE
    )


@contextmanager
def claimed(run_id: UUID) -> Iterator[Lease | None]:
    """Claim a run. Yields None if it is not due, or if there is no room for it to run."""
    lease = None if draining.is_set() else _claim(run_id)
    if lease is None:
        yield None
        return
    _held.add(lease)
    _start_renewer()
    _tell_keeper(list(_held))
    try:
        yield lease
    finally:
        _held.discard(lease)


def _claim(run_id: UUID) -> Lease | None:
    limits = settings.AGENTSTATE_MAX_RUNS, presence.capacity()
    claim = database.fetch_one(
        "SELECT * FROM claim(%s, %s, %s, %s)", [run_id, settings.AGENTSTATE_LEASE, *limits]
    )
    if claim is None:
        return None
    organisation_id, conversation_id, epoch, follows_crash, is_crowded, was_ready = claim
    if epoch is None:
        if was_ready:
            live.notify(conversation_id)  # Its `detail` now says why it waits.
        return None
    live.notify(conversation_id, live.started(run_id, epoch) if was_ready else live.CHANGED)
    with scope.of_organisation(organisation_id, atomic=False):
        found = database.fetch_joined((Run, Member, Branch, Conversation), _LOAD, [run_id, epoch])
        if not found:  # It has been stopped since.
            return None
        run, run.sender, run.branch, run.conversation = found
        run.branch.conversation = run.conversation
        secrets.load(run)
        tip = Tip.of(run.branch, run.sender_id)
        if run.epoch == 1 and tip.loaded_at and tip.loaded_at.message.role == "user":
            run.opening = tip.loaded_at
        lease = Lease(run, tip, follows_crash=follows_crash, is_crowded=is_crowded)
        lease.lost_right = permissions.lost_right(run)
    return lease


def _start_renewer() -> None:
    if _has_renewer.acquire(blocking=False):
        background.repeat(lambda: _renew(_held), every=renewal_interval())


def _tell_keeper(leases: list[Lease]) -> None:
    if _keeper:
        _keeper.tell([(lease.run.pk, lease.epoch) for lease in leases])


def _renew(held: set[Lease]) -> None:
    leases = [
        lease for lease in list(held) if not (lease.process_id and is_frozen(lease.process_id))
    ]
    _tell_keeper(leases)
    run_ids, epochs = [lease.run.pk for lease in leases], [lease.epoch for lease in leases]
    try:
        renewed = (
            database.fetch_all(_RENEW, [run_ids, epochs, settings.AGENTSTATE_LEASE])
            if leases
            else []
        )
    except DatabaseError as error:
        logger.warning("Could not renew leases: %s", error)
        return
    ours = {(run_id, epoch): paused for run_id, epoch, paused in renewed}
    for lease in leases:
        if (paused := ours.get((lease.run.pk, lease.epoch))) is None:
            lease.lost.set()
        elif paused:
            lease.run.paused = True
