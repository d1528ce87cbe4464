"""Limits on steps, tokens and time. A run's limits also cover all of its sub-agents."""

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
    """`run` has reached a limit. It may be an ancestor of the run that is working."""

    def __init__(self, run: Run, limit: str, *, is_own: bool) -> None:
        reached = f"reached its limit of {limit} without an answer."
        self.run, self.for_its_user = run, f"The agent {reached}"
        super().__init__(
            self.for_its_user if is_own else f"The calling agent {run.agent} {reached}"
        )


def check(lease: StepLease, agent: Agent, *, with_steps: bool = True, sub_agents: int = 0) -> None:
    """Raise if the run or an ancestor is at a limit.

    Count a step for each of `sub_agents` to start.
    """
    for run, *others in _runs_sharing_a_limit(lease.run):
        is_own = run is lease.run
        if not (limits := agent if is_own else registry.for_run(run)):
            continue
        counted = [run, *others]
        worked = (
            lease.worked if relative is lease.run else relative.worked for relative in counted
        )
        # A sub-agent that has yet to take its first step is counted, or many more could be begun.
        steps = sum(
            relative.steps if relative is lease.run else max(relative.steps, 1)
            for relative in counted
        )
        if (with_steps or not is_own) and steps + sub_agents >= limits.max_steps:
            limit = f"{limits.max_steps} steps"
        elif (
            limits.max_tokens and sum(relative.tokens for relative in counted) >= limits.max_tokens
        ):
            limit = f"{limits.max_tokens:,} tokens"
        elif limits.max_time and sum(worked, timedelta()) >= limits.max_time:
            limit = f"{limits.max_time.total_seconds():g} seconds of work"
        else:
            continue
        raise LimitReached(run, limit, is_own=is_own)


def has_room_for_sub_agent(run: Run) -> bool:
    """True if another sub-agent fits the step limit. Needs the conversation's lock."""
    family = Run.objects.filter(Q(pk=run.root_id or run.pk) | Q(root=run.root_id or run.pk))
    top = registry.for_run(run.root or run)
    return not top or (family.aggregate(steps=Sum(Greatest("steps", 1)))["steps"] < top.max_steps)


def _runs_sharing_a_limit(run: Run) -> Iterator[list[Run]]:
    """The groups that share a limit: the run with its descendants, then each ancestor
    with its own."""
    if not (run.parent_id or run.has_children):
        yield [run]
        return
    top = run.root_id or run.pk
    with scope.of_organisation(run.organisation_id):
        found = Run.objects.filter(Q(pk=top) | Q(root=top)).order_by("created_at")
        family = {relative.pk: relative for relative in found.defer("own_context", "output")} | {
            run.pk: run
        }
    above: Run | None = run
    while above:
        yield with_descendants(above, family.values())
        above = family[above.parent_id] if above.parent_id else None
