"""The budgets that every driver keeps to. A run's also cover its sub-agents, and theirs."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Q, Sum
from django.db.models.functions import Greatest

from agentstate.accounts import scope
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers.base import StepLease
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.models import Run, with_descendants


class LimitReached(StepFailed):
    """`run` has the budget, and may be the caller of the one that is at work."""

    def __init__(self, run: Run, limit: str, *, is_own: bool) -> None:
        reached = f"reached its limit of {limit} without an answer."
        self.run, self.for_its_user = run, f"The agent {reached}"
        super().__init__(
            self.for_its_user if is_own else f"The calling agent {run.agent} {reached}"
        )


def check(lease: StepLease, agent: Agent, *, with_steps: bool = True, sub_agents: int = 0) -> None:
    """`sub_agents` are about to be begun, and each will take a step."""
    for run, *others in _spending_together(lease.run):
        is_own = run is lease.run
        if not (limits := agent if is_own else registry.for_run(run)):
            continue
        counted = [run, *others]
        worked = (lease.worked if run is lease.run else run.worked for run in counted)
        # A sub-agent that has yet to take its first step is counted, or many more could be begun.
        steps = sum(run.steps if run is lease.run else max(run.steps, 1) for run in counted)
        if (with_steps or not is_own) and steps + sub_agents >= limits.max_steps:
            limit = f"{limits.max_steps} steps"
        elif limits.max_tokens and sum(run.tokens for run in counted) >= limits.max_tokens:
            limit = f"{limits.max_tokens:,} tokens"
        elif limits.max_time and sum(worked, timedelta()) >= limits.max_time:
            limit = f"{limits.max_time.total_seconds():g} seconds of work"
        else:
            continue
        raise LimitReached(run, limit, is_own=is_own)


def has_room_for_sub_agent(run: Run) -> bool:
    """Call this under the conversation's lock, so that sub-agents count each other's."""
    family = Run.objects.filter(Q(pk=run.root_id or run.pk) | Q(root=run.root_id or run.pk))
    top = registry.for_run(run.root or run)
    return not top or (family.aggregate(steps=Sum(Greatest("steps", 1)))["steps"] < top.max_steps)


def _spending_together(run: Run) -> Iterator[list[Run]]:
    """The run with its descendants, then its parent with theirs, and so on."""
    if not (run.parent_id or run.has_children):
        yield [run]
        return
    top = run.root_id or run.pk
    with scope.of_organisation(run.organisation_id):
        found = Run.objects.filter(Q(pk=top) | Q(root=top)).order_by("created_at")
        family = {run.pk: run for run in found.defer("own_context", "output")} | {run.pk: run}
    above: Run | None = run
    while above:
        yield with_descendants(above, family.values())
        above = family[above.parent_id] if above.parent_id else None
