"""Rights on one object, kept by django-guardian, for a member or a group."""

from collections.abc import Iterable
from typing import Any

from django.contrib.auth.models import Group as DjangoGroup
from django.db.models import Model
from guardian.shortcuts import assign_perm, get_perms, remove_perm

from agentstate.accounts import members
from agentstate.accounts.models import Group, Member
from agentstate.core.refusals import Invalid

Holder = Member | Group
_GROUP = " (group)"  # No member's name has a space in it.


def replace(holder: Holder, target: Model, right: str | None, *, among: Iterable[str]) -> None:
    principal = DjangoGroup(pk=holder.pk) if isinstance(holder, Group) else holder
    for other in among:
        remove_perm(other, principal, target)
    if right:
        assign_perm(right, principal, target)


def held_by(member: Member, target: Model) -> set[str]:
    return set(get_perms(member, target))


def listed(of_members: Any, of_groups: Any) -> list[tuple[Holder, str]]:
    """Each member or group that has a grant on an object, with the right that it gives."""
    groups = of_groups.select_related("group__group", "permission").order_by("pk")
    people = of_members.select_related("user", "permission").order_by("pk")
    return [
        *((held.group.group, held.permission.codename) for held in groups),
        *((held.user, held.permission.codename) for held in people),
    ]


def name_of(holder: Holder) -> str:
    return f"{holder}{_GROUP}" if isinstance(holder, Group) else str(holder)


def named(name: str) -> Holder:
    """The member or group of this name, in the current scope's organisation."""
    member = Member.objects.filter(username__iexact=name, is_active=True).first()
    if holder := member or Group.objects.filter(title=name.removesuffix(_GROUP)).first():
        return holder
    raise Invalid(f"There is no member or group called {name}.", field="holder")


def suggestions() -> list[str]:
    return [*map(name_of, Group.objects.all()), *member_names()]


def member_names() -> list[str]:
    return [*members.staff().order_by("username").values_list("username", flat=True)[:500]]


def facts(holder: Holder) -> dict[str, Any]:
    return {"group" if isinstance(holder, Group) else "member": holder.pk}
