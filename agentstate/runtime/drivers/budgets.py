"""The budgets that every driver keeps to. A run's also cover its sub-agents, and theirs."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Q

from agentstate.accounts import scope
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers.base import StepLease
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.models import Run, with_descendants


def check(lease: StepLease, agent: Agent, *, with_steps: bool = True) -> None:
    for run, *others in _spending_together(lease.run):
        is_own = run is lease.run
        if not (limits := agent if is_own else registry.for_run(run)):
            continue
        counted = [run, *others]
        worked = (lease.worked if one is lease.run else one.worked for one in counted)
        if (with_steps or not is_own) and sum(one.steps for one in counted) >= limits.max_steps:
            limit = f"{limits.max_steps} steps"
        elif limits.max_tokens and sum(one.tokens for one in counted) >= limits.max_tokens:
            limit = f"{limits.max_tokens:,} tokens"
        elif limits.max_time and sum(worked, timedelta()) >= limits.max_time:
            limit = f"{limits.max_time.total_seconds():g} seconds of work"
        else:
            continue
        who = "The agent" if is_own else f"The calling agent {run.agent}"
        raise StepFailed(f"{who} reached its limit of {limit} without an answer.")


def _spending_together(run: Run) -> Iterator[list[Run]]:
    """The run with its descendants, then its parent with theirs, and so on."""
    if not (run.parent_id or run.has_children):
        yield [run]
        return
    top = run.root_id or run.pk
    with scope.of_organisation(run.organisation_id):
        found = Run.objects.filter(Q(pk=top) | Q(root=top)).order_by("created_at")
        family = {one.pk: one for one in found.defer("own_context", "output")} | {run.pk: run}
    above: Run | None = run
    while above:
        yield with_descendants(above, family.values())
        above = family[above.parent_id] if above.parent_id else None
