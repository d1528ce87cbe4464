"""What a rehearsal's requests to models use, and its budget for them."""

from dataclasses import dataclass, field
from decimal import Decimal

from agentstate.core import database
from agentstate.runtime.llm.spending import OverBudget, Payer, Usage
from agentstate.runtime.models import Rehearsal

PAYS_AS = "(rehearsal)"  # In the month's usage, in the place of an agent's name.

_CHARGE = """
UPDATE runtime_rehearsal
SET tokens = tokens + %(tokens)s, cost = coalesce(cost + %(cost)s, cost, %(cost)s)
WHERE id = %(id)s RETURNING tokens
"""


@dataclass(frozen=True, kw_only=True)
class RehearsalPayer(Payer):
    """Keeps to the rehearsal's budget of tokens, as well as to the organisation's monthly one."""

    rehearsal: Rehearsal
    costs: list[Decimal] = field(default_factory=list)

    @classmethod
    def for_rehearsal(cls, rehearsal: Rehearsal) -> "RehearsalPayer":
        return cls(rehearsal.organisation_id, rehearsal.started_by_id, PAYS_AS, rehearsal=rehearsal)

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
