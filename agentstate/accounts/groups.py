"""Groups of members, with which chats are shared and to which queues are given."""

import uuid
from collections.abc import Collection

from django.db import IntegrityError, transaction

from agentstate.accounts import scope
from agentstate.accounts.members import announce
from agentstate.accounts.models import Group, Member
from agentstate.accounts.signals import group_ending
from agentstate.core.refusals import Invalid


@transaction.atomic
def add(title: str, *, by: Member) -> Group:
    by.require_admin()
    _save(group := Group(organisation_id=by.organisation_id, name=uuid.uuid4().hex, title=title))
    announce("group.added", by.organisation_id, by=by, title=title)
    return group


@transaction.atomic
def rename(group: Group, title: str, *, by: Member) -> None:
    by.require_admin()
    if title != (before := group.title):
        group.title = title
        _save(group)
        announce("group.renamed", by.organisation_id, by=by, title=title, before=before)


@transaction.atomic
def set_members(group: Group, wanted: Collection[Member], *, by: Member) -> None:
    by.require_admin()
    current = set(group.user_set.all())
    group.user_set.set(wanted)
    for member in {*wanted} - current:
        announce("member.joined_group", by.organisation_id, by=by, user=member, group=group.title)
    for member in current - {*wanted}:
        _announce_leaving(member, group.title, by)


def delete(group: Group, *, by: Member) -> None:
    """Delete a group. Its members lose the rights that they had through it."""
    by.require_admin()
    if group.follows_role:
        raise Invalid(f"{group} holds every reviewer and admin, so it cannot be deleted.")
    with scope.of_organisation(by.organisation_id):
        group_ending.send(Group, group=group, by=by)
        members, title = list(group.user_set.all()), group.title
        group.delete()
        announce("group.deleted", by.organisation_id, by=by, title=title)
        for member in members:
            _announce_leaving(member, title, by)


def _announce_leaving(member: Member, title: str, by: Member) -> None:
    announce("member.changed", by.organisation_id, by=by, user=member, left_group=title)


def _save(group: Group) -> None:
    try:
        with transaction.atomic():
            group.save()
    except IntegrityError:
        raise Invalid(f"There is a group called {group} already.", field="title") from None
