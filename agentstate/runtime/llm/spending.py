"""What model requests use and cost, and the organisation's monthly budget."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from decimal import Decimal
from typing import Self
from uuid import UUID

from agentstate.accounts import scope
from agentstate.core import exact, prepared
from agentstate.runtime.errors import ModelUnusable
from agentstate.runtime.models import Run
from agentstate.runtime.reporting import telemetry

_MONTH = "date_trunc('month', agentstate_now() AT TIME ZONE 'UTC')::date"
_SPENT_BUDGET = f"""
SELECT monthly_budget FROM accounts_organisation
WHERE id = $1 AND monthly_budget NOTNULL AND monthly_budget <= (
    SELECT coalesce(sum(cost), 0) FROM runtime_spending
    WHERE organisation_id = $1 AND month = {_MONTH}
)
"""
# A run's input and output tokens are saved with its steps. A sum of unknown costs stays NULL.
_CHARGE_RUN = """
UPDATE runtime_run SET cached_tokens = cached_tokens + $2,
    cache_write_tokens = cache_write_tokens + $3, reasoning_tokens = reasoning_tokens + $4,
    cost = coalesce(cost + $5, cost, $5)
WHERE id = $1
"""
_SUMS = """
    requests = so_far.requests + 1,
    input_tokens = so_far.input_tokens + $5, output_tokens = so_far.output_tokens + $6,
    cached_tokens = so_far.cached_tokens + $7, cache_write_tokens = so_far.cache_write_tokens + $8,
    reasoning_tokens = so_far.reasoning_tokens + $9,
    cost = coalesce(so_far.cost + $10, so_far.cost, $10)
"""
_CHARGE_MONTH = f"""
INSERT INTO runtime_spending AS so_far (
    organisation_id, owner_id, month, agent, model, requests,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost
)
SELECT $1, (SELECT id FROM accounts_member WHERE id = $2 AND NOT erased), {_MONTH}, $3, $4, 1,
    $5, $6, $7, $8, $9, $10
ON CONFLICT (organisation_id, month, owner_id, agent, model) DO UPDATE SET {_SUMS}
"""
# NULL conflicts with nothing, so each of the operator's requests would get a row of its own.
_CHARGE_OPERATOR = f"""
UPDATE runtime_spending so_far SET {_SUMS} WHERE id = (
    SELECT min(id) FROM runtime_spending WHERE organisation_id = $1 AND month = {_MONTH}
        AND owner_id IS NOT DISTINCT FROM $2 AND agent = $3 AND model = $4
) RETURNING id
"""
_NOTE_CALL = """
INSERT INTO runtime_modelcall (
    organisation_id, owner_id, run_id, model, started_at, finished_at, has_failed,
    input_tokens, output_tokens, cached_tokens, cost
)
SELECT organisation_id, owner_id, id, $2, agentstate_now() - make_interval(secs => $3),
    agentstate_now(), $4, $5, $6, $7, $8
FROM runtime_run WHERE id = $1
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
    _read_ahead: list[Sequence[prepared.Row]] = field(default_factory=list, compare=False)

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.organisation_id, run.sender_id, run.agent, run.pk, run.conversation_id)

    def read_ahead(self) -> None:
        """For the next request, which this thread is about to make."""
        self._read_ahead[:] = [self._spent_budget()]

    def _spent_budget(self) -> Sequence[prepared.Row]:
        with scope.of_organisation(self.organisation_id):
            return prepared.read(_SPENT_BUDGET, self.organisation_id)

    def require_budget(self) -> None:
        if spent := self._read_ahead.pop() if self._read_ahead else self._spent_budget():
            raise OverBudget(
                f"The organisation has spent its monthly budget of ${spent[0][0]:,} for models. "
                "Retry once an admin has raised it, or next month."
            )

    def charge(self, model: str, usage: Usage, seconds: float) -> None:
        """Under no lease: an answer costs money even if its step is never saved."""
        telemetry.count_usage(self.agent, vars(usage))
        with scope.of_organisation(self.organisation_id):
            self._charge_job(model, usage, seconds)
            who = self.organisation_id, self.member_id, self.agent, exact.clean(model)[:200]
            if self.member_id or not prepared.write(_CHARGE_OPERATOR, *who, *astuple(usage)):
                prepared.write(_CHARGE_MONTH, *who, *astuple(usage))

    def note_failure(self, model: str, seconds: float) -> None:
        with scope.of_organisation(self.organisation_id):
            self._note_call(model, seconds, Usage(0, 0), has_failed=True)

    def _charge_job(self, model: str, usage: Usage, seconds: float) -> None:
        if self.run_id:
            prepared.write(_CHARGE_RUN, self.run_id, *astuple(usage)[2:])
            self._note_call(model, seconds, usage, has_failed=False)

    def _note_call(self, model: str, seconds: float, used: Usage, *, has_failed: bool) -> None:
        counts = used.input_tokens, used.output_tokens, used.cached_tokens, used.cost
        name = exact.clean(model)[:200]
        prepared.write(_NOTE_CALL, self.run_id, name, seconds, has_failed, *counts)
