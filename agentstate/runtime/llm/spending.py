"""What model requests use and cost, and the organisation's monthly budget."""

from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

from agentstate.accounts import scope
from agentstate.core import database, exact
from agentstate.runtime.errors import ModelUnusable
from agentstate.runtime.models import Run
from agentstate.runtime.reporting import telemetry

_MONTH = "date_trunc('month', agentstate_now() AT TIME ZONE 'UTC')::date"
_SPENT_BUDGET = f"""
SELECT monthly_budget FROM accounts_organisation o
WHERE id = %s AND monthly_budget IS NOT NULL AND monthly_budget <= (
    SELECT coalesce(sum(cost), 0) FROM runtime_spending
    WHERE organisation_id = o.id AND month = {_MONTH}
)
"""
# A run's input and output tokens are saved with its steps. A sum of unknown costs stays NULL.
_CHARGE_RUN = """
UPDATE runtime_run SET cached_tokens = cached_tokens + %(cached_tokens)s,
    cache_write_tokens = cache_write_tokens + %(cache_write_tokens)s,
    reasoning_tokens = reasoning_tokens + %(reasoning_tokens)s,
    cost = coalesce(cost + %(cost)s, cost, %(cost)s)
WHERE id = %(run)s
"""
_SUMS = """
    requests = so_far.requests + 1,
    input_tokens = so_far.input_tokens + %(input_tokens)s,
    output_tokens = so_far.output_tokens + %(output_tokens)s,
    cached_tokens = so_far.cached_tokens + %(cached_tokens)s,
    cache_write_tokens = so_far.cache_write_tokens + %(cache_write_tokens)s,
    reasoning_tokens = so_far.reasoning_tokens + %(reasoning_tokens)s,
    cost = coalesce(so_far.cost + %(cost)s, so_far.cost, %(cost)s)
"""
_CHARGE_MONTH = f"""
INSERT INTO runtime_spending AS so_far (
    organisation_id, owner_id, month, agent, model, requests,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost
)
SELECT %(organisation)s, (SELECT id FROM accounts_member WHERE id = %(member)s AND NOT erased),
    {_MONTH}, %(agent)s, %(model)s, 1, %(input_tokens)s, %(output_tokens)s, %(cached_tokens)s,
    %(cache_write_tokens)s, %(reasoning_tokens)s, %(cost)s
ON CONFLICT (organisation_id, month, owner_id, agent, model) DO UPDATE SET {_SUMS}
"""
# NULL conflicts with nothing, so each of the operator's requests would get a row of its own.
_CHARGE_OPERATOR = f"""
UPDATE runtime_spending so_far SET {_SUMS} WHERE id = (
    SELECT min(id) FROM runtime_spending WHERE organisation_id = %(organisation)s
        AND month = {_MONTH} AND owner_id IS NULL AND agent = %(agent)s AND model = %(model)s
) RETURNING id
"""
_NOTE_CALL = """
INSERT INTO runtime_modelcall (
    organisation_id, owner_id, run_id, model, started_at, finished_at, has_failed,
    input_tokens, output_tokens, cached_tokens, cost
)
SELECT organisation_id, owner_id, id, %(model)s,
    agentstate_now() - make_interval(secs => %(seconds)s), agentstate_now(), %(has_failed)s,
    %(input_tokens)s, %(output_tokens)s, %(cached_tokens)s, %(cost)s
FROM runtime_run WHERE id = %(run)s FOR KEY SHARE  -- Its chat may be being deleted.
"""


class OverBudget(ModelUnusable):
    pass


@dataclass(frozen=True)
class Usage:
    input_tokens: int  # With those that were read from the cache, or written to it.
    output_tokens: int  # With those of reasoning.
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: Decimal | None = None  # In US dollars. None if the model's price is not known.


@dataclass(frozen=True)
class Payer:
    """Whom a request is made for."""

    organisation_id: int
    member_id: int | None  # None: the operator.
    agent: str
    run_id: UUID | None = None
    conversation_id: UUID | None = None

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.organisation_id, run.sender_id, run.agent, run.pk, run.conversation_id)

    def require_budget(self) -> None:
        with scope.of_organisation(self.organisation_id, atomic=False):
            spent = database.fetch_one(_SPENT_BUDGET, [self.organisation_id])
        if spent:
            raise OverBudget(
                f"The organisation has spent its monthly budget of ${spent[0]:,} for models. "
                "Retry once an admin has raised it, or next month."
            )

    def charge(self, model: str, usage: Usage, seconds: float) -> None:
        """Record a request's cost.

        It needs no lease: an answer costs money even if it is never saved.
        """
        telemetry.count_usage(self.agent, vars(usage))
        with scope.of_organisation(self.organisation_id), database.pipeline():
            self._charge_job(model, usage, seconds)
            charge = self._parameters(model, usage)
            if self.member_id or not database.fetch_one(_CHARGE_OPERATOR, charge):
                database.execute(_CHARGE_MONTH, charge)

    def note_failure(self, model: str, seconds: float) -> None:
        with scope.of_organisation(self.organisation_id):
            self._note_call(model, seconds, Usage(0, 0), has_failed=True)

    def _charge_job(self, model: str, usage: Usage, seconds: float) -> None:
        if self.run_id:
            database.execute(_CHARGE_RUN, self._parameters(model, usage))
            self._note_call(model, seconds, usage, has_failed=False)

    def _note_call(self, model: str, seconds: float, used: Usage, *, has_failed: bool) -> None:
        outcome = {"seconds": seconds, "has_failed": has_failed}
        database.execute(_NOTE_CALL, self._parameters(model, used) | outcome)

    def _parameters(self, model: str, usage: Usage) -> dict[str, Any]:
        return asdict(usage) | {
            "organisation": self.organisation_id,
            "member": self.member_id,
            "run": self.run_id,
            "agent": self.agent,
            "model": exact.clean(model)[:200],
        }
