"""A hold on a rehearsal. Like a run's, it lasts while it is renewed, and each write checks it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db import Error as DatabaseError
from django.db.models import F

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.core import clock, database, exact
from agentstate.runtime.engine.leases import DURATION, RENEW_EVERY
from agentstate.runtime.errors import LeaseLost
from agentstate.runtime.llm.spending import OverBudget, Payer, Usage
from agentstate.runtime.models import Rehearsal

logger = logging.getLogger(__name__)

PAYS_AS = "(rehearsal)"  # In the month's usage, in the place of an agent's name.

_CHARGE = """
UPDATE runtime_rehearsal
SET tokens = tokens + %(tokens)s, cost = coalesce(cost + %(cost)s, cost, %(cost)s)
WHERE id = %(id)s RETURNING tokens
"""


@dataclass
class Lease:
    rehearsal: Rehearsal
    lost: threading.Event = field(default_factory=threading.Event)
    is_ending: threading.Event = field(default_factory=threading.Event)  # No new turn is to begin.

    def note_progress(self) -> None:
        """Makes the transaction that it is called in commit only while the lease is ours."""
        self.write(crashes=0, advanced_at=clock.Now())

    def write(self, **fields: Any) -> None:
        with scope.of_organisation(self.rehearsal.organisation_id):
            ours = Rehearsal.objects.filter(pk=self.rehearsal.pk, epoch=self.rehearsal.epoch)
            if not ours.update(**fields):
                raise LeaseLost

    def release(self, delay: timedelta = timedelta(), detail: str = "") -> None:
        waiting = {"status": Rehearsal.Status.QUEUED, "detail": detail}
        self.write(epoch=F("epoch") + 1, due_at=clock.after(delay), **waiting)

    def finish(self, status: Rehearsal.Status, detail: str = "") -> None:
        rehearsal = self.rehearsal
        with scope.of_organisation(rehearsal.organisation_id):
            self.write(epoch=F("epoch") + 1, due_at=None, status=status, detail=exact.clean(detail))
            record_change(f"rehearsal.{status}", rehearsal)


@dataclass(frozen=True, kw_only=True)
class RehearsalPayer(Payer):
    """Keeps to the rehearsal's budget of tokens, as well as to the organisation's monthly one."""

    rehearsal: Rehearsal
    costs: list[Decimal] = field(default_factory=list)

    @classmethod
    def for_rehearsal(cls, one: Rehearsal) -> "RehearsalPayer":
        return cls(one.organisation_id, one.started_by_id, PAYS_AS, rehearsal=one)

    def require_budget(self) -> None:
        if self.rehearsal.tokens >= (budget := self.rehearsal.token_budget):
            raise OverBudget(f"It has used its budget of {budget:,} tokens.")
        super().require_budget()

    def _charge_job(self, model: str, usage: Usage, seconds: float) -> None:
        tokens = usage.input_tokens + usage.output_tokens
        charge = {"id": self.rehearsal.pk, "tokens": tokens, "cost": usage.cost}
        for (in_all,) in database.fetch_all(_CHARGE, charge):
            self.rehearsal.tokens = in_all
        self.costs.extend([] if usage.cost is None else [usage.cost])


def record_change(
    action: str, rehearsal: Rehearsal, by: Member | None = None, **facts: Any
) -> None:
    facts = {"rehearsal": str(rehearsal.pk), "agent_version": rehearsal.agent_version} | facts
    record(action, rehearsal.organisation_id, actor=by, agent=rehearsal.agent, facts=facts)


@contextmanager
def claimed(rehearsal_id: UUID) -> Iterator[Lease | None]:
    """Yields None if the rehearsal is not due."""
    with scope.everywhere():
        due = Rehearsal.objects.filter(pk=rehearsal_id, due_at__lte=clock.Now())
        if rehearsal := due.select_for_update(skip_locked=True, no_key=True).first():
            rehearsal.crashes += rehearsal.status == Rehearsal.Status.RUNNING
            rehearsal.status, rehearsal.detail = Rehearsal.Status.RUNNING, ""
            rehearsal.epoch, rehearsal.due_at = rehearsal.epoch + 1, clock.now() + DURATION
            rehearsal.save(update_fields=["crashes", "status", "detail", "epoch", "due_at"])
    if rehearsal is None:
        yield None
        return
    threading.Thread(target=_renew, args=[lease := Lease(rehearsal)], daemon=True).start()
    try:
        yield lease
    finally:
        lease.lost.set()


def _renew(lease: Lease) -> None:
    while not lease.lost.wait(RENEW_EVERY):
        try:
            lease.write(due_at=clock.after(DURATION))
        except LeaseLost:
            lease.lost.set()
        except DatabaseError as error:
            logger.warning("Could not renew a rehearsal's lease: %s", error)
