"""An admin opens an agent to some members and groups, or to everyone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from agentstate.accounts import grants, scope
from agentstate.accounts.grants import Holder
from agentstate.accounts.models import Group, Member, Organisation
from agentstate.audit.events import record
from agentstate.runtime.definitions.access import USE
from agentstate.runtime.engine import stopping
from agentstate.runtime.models import AgentAccess, Run, Schedule
from agentstate.runtime.triggers import schedules


def holders_of(agent: str, *, by: Member) -> list[Holder] | None:
    """The members and groups who may use the agent, or None if everyone may."""
    by.require_admin()
    limited = AgentAccess.objects.filter(organisation=by.organisation_id, agent=agent).first()
    if limited is None:
        return None
    held = grants.listed(limited.member_grants.filter(user__is_active=True), limited.group_grants)
    return [holder for holder, _ in held]


def granted_to(group: Group) -> list[str]:
    granted = AgentAccess.objects.filter(group_grants__group=group.pk)
    return sorted(granted.values_list("agent", flat=True))


def set_holders(agent: str, holders: Sequence[Holder] | None, *, by: Member) -> None:
    """Set who may use the agent.

    Anyone who loses the right has their runs and schedules stopped.
    """
    ours = {"organisation_id": by.organisation_id, "agent": agent}
    with agents_locked(by):
        AgentAccess.objects.filter(**ours).delete()
        if holders is not None:
            limited = AgentAccess.objects.create(**ours)
            for holder in holders:
                grants.replace(holder, limited, USE, among=[])
        named = None if holders is None else [*map(grants.facts, holders)]
        about = {"actor": by, "agent": agent, "facts": {"holders": named}}
        record("agent.access_set", by.organisation_id, **about)
        schedules.end_unauthorised(Schedule.objects.filter(**ours), by=by)
        stopping.halt_unauthorised(Run.objects.filter(**ours), by=by)


def set_open_to_customers(agent: str, is_open: bool, *, by: Member) -> None:
    """Whether a customer's token that names no agents reaches this one."""
    with agents_locked(by):
        organisation = Organisation.objects.get(pk=by.organisation_id)
        others = {*organisation.customer_agents} - {agent}
        organisation.customer_agents = sorted(others | {agent} if is_open else others)
        organisation.save(update_fields=["customer_agents"])
        record(
            "agent.customers_set",
            by.organisation_id,
            actor=by,
            agent=agent,
            facts={"open": is_open},
        )


def add_holders(agent: str, holders: Sequence[Holder], *, by: Member) -> None:
    with agents_locked(by):
        set_holders(agent, [*_others(agent, holders, by), *holders], by=by)


def remove_holders(agent: str, holders: Sequence[Holder], *, by: Member) -> None:
    with agents_locked(by):
        if holders_of(agent, by=by) is not None:  # Or a stale page would close it to everyone.
            set_holders(agent, _others(agent, holders, by), by=by)


def _others(agent: str, holders: Sequence[Holder], by: Member) -> list[Holder]:
    return [other for other in holders_of(agent, by=by) or [] if other not in holders]


@contextmanager
def agents_locked(admin: Member) -> Iterator[None]:
    """Require an admin, and lock the organisation so that changes to its agents run in sequence."""
    admin.require_admin()
    with scope.of_organisation(admin.organisation_id):
        Organisation.objects.select_for_update(no_key=True).get(pk=admin.organisation_id)
        yield
