"""A rehearsal's findings so far. They are computed from its turns, so erasure reaches them."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum
from django.utils.functional import cached_property

from agentstate.accounts.models import Member
from agentstate.runtime.models import Rehearsal, RehearsedTurn
from agentstate.runtime.rehearsal import chats
from agentstate.runtime.rehearsal.findings import DIFFERENCES, OF_ACTIONS, Finding, Kind

_USAGE = ["recorded_tokens", "candidate_tokens", "recorded_cost", "candidate_cost"]


@dataclass
class Report:
    """Needs the organisation's scope."""

    rehearsal: Rehearsal

    @property
    def is_complete(self) -> bool:
        return self.rehearsal.status == Rehearsal.Status.COMPLETED

    @property
    def is_conclusive(self) -> bool:
        """Whether there was a turn to try, and the candidate got through every one."""
        return self.is_complete and self.totals["turns"] > 0 and not self.totals[Kind.FAILURE]

    @property
    def turns(self) -> QuerySet[RehearsedTurn]:
        """The rehearsed turns, most serious finding first."""
        found = RehearsedTurn.objects.filter(chat__rehearsal=self.rehearsal)
        return found.select_related("chat__conversation").order_by("rank", "pk")

    def turns_for(self, admin: Member) -> QuerySet[RehearsedTurn]:
        """The turns that an admin may read: only those from chats that were handed over."""
        return self.turns.filter(chat__conversation__in=chats.for_admin(admin))

    @cached_property
    def totals(self) -> dict[str, Any]:
        """Counts of turns, and the sums of their tokens and costs."""
        counts = {kind.value: Count("pk", filter=Q(kinds__contains=[kind])) for kind in Kind}
        totals = self.turns.aggregate(
            turns=Count("pk"),
            differing=Count("pk", filter=Q(kinds__overlap=DIFFERENCES)),
            in_actions=Count("pk", filter=Q(kinds__overlap=OF_ACTIONS)),
            measured=Count("recorded_tokens"),
            **counts,
            **{f"all_{name}": Sum(name) for name in _USAGE},
        )
        return {name.removeprefix("all_"): value for name, value in totals.items()}

    @cached_property
    def chats(self) -> dict[str, int]:
        """Counts of chats: `all`, `done`, and `gone` since the rehearsal started."""
        counts: dict[str, int] = self.rehearsal.chats.aggregate(
            all=Count("pk"), done=Count("pk", filter=Q(is_done=True))
        )
        return counts | {"gone": self.rehearsal.chat_count - counts["all"]}

    @property
    def kinds(self) -> list[tuple[Kind, int]]:
        """The kinds of finding that occur, each with its number of turns."""
        return [(kind, self.totals[kind]) for kind in Kind if self.totals[kind]]

    @property
    def verdict(self) -> str:
        totals = self.totals
        if not totals["turns"]:
            return "No turn has been rehearsed."
        of_all = f"of {totals['turns']:,} turn{'' if totals['turns'] == 1 else 's'}"
        if totals["in_actions"]:
            return f"An action with effects would differ in {totals['in_actions']:,} {of_all}."
        if totals[Kind.FAILURE]:
            return f"The candidate failed in {totals[Kind.FAILURE]:,} {of_all}."
        if totals["differing"]:
            others = f"{totals['differing']:,} {of_all}"
            return f"No action with effects would differ. Something else would, in {others}."
        return f"No difference in {of_all.removeprefix('of ')}."


def findings_of(turn: RehearsedTurn) -> list[Finding]:
    return [Finding(**fields) for fields in turn.comparison["findings"]]
