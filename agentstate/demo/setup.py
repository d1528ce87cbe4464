"""The demo's members, their rights, a secret and the policies."""

import uuid
from collections.abc import Callable
from pathlib import Path

from django.utils.crypto import get_random_string

from agentstate.accounts import members, scope, secrets
from agentstate.accounts.models import Group, Member, Role
from agentstate.approvals import queues
from agentstate.demo import loans
from agentstate.demo.helpdesk import POLICIES
from agentstate.documents import collections
from agentstate.documents.audiences import Readers
from agentstate.documents.models import Collection

# Name, role, and level in the loans queue.
MEMBERS = [
    ("demo-user", Role.USER, 0),
    ("demo-reviewer", Role.REVIEWER, 1),
    ("demo-admin", Role.ADMIN, 0),
    ("demo-senior-1", Role.REVIEWER, loans.SENIOR),
    ("demo-senior-2", Role.REVIEWER, loans.SENIOR),
    ("demo-manager", Role.USER, 0),
    ("demo-deputy", Role.USER, 0),
    ("demo-auditor", Role.AUDITOR, 0),
]


def prepare(password_for: Callable[[str], str]) -> list[tuple[str, str, str]]:
    """Add the members that are missing. Returns each one's role, name and first password."""
    organisation = members.ensure_organisation()
    sign_ins = []
    with scope.everywhere():
        if not secrets.listed(organisation.pk, None).filter(name="erp").exists():
            secrets.store(organisation.pk, "erp", get_random_string(32), owner=None, by=None)
        for name, role, level in MEMBERS:
            password = password_for(name)
            if not Member.objects.filter(username=name).exists():
                member = members.add_member(organisation, name, role=role, password=password)
                if level:
                    queue = queues.ensure_queue(organisation.pk, loans.QUEUE)
                    queues.grant(queue, member, level=level, by=None)
                if name == "demo-manager":
                    for user in organisation.members.filter(username="demo-user", manager=None):
                        members.set_manager(user, member, by=None)
            sign_ins.append(("senior reviewer" if level > 1 else role.value, name, password))
        if not Collection.objects.filter(organisation=organisation, name=POLICIES).exists():
            _add_policies(organisation.pk)
    return sign_ins


def _add_policies(organisation_id: int) -> None:
    """Those in the folder `managers` are only for that group."""
    with scope.of_organisation(organisation_id):
        if not (managers := Group.objects.filter(title="managers").first()):
            managers = Group.objects.create(
                organisation_id=organisation_id, name=uuid.uuid4().hex, title="managers"
            )
            managers.user_set.add(*Member.objects.filter(username="demo-manager"))
        collection = collections.ensure(organisation_id, POLICIES, by=None)
        for path in sorted(Path(__file__).with_name("policies").rglob("*.md")):
            readers = Readers(frozenset([managers])) if path.parent.name == "managers" else None
            with path.open("rb") as file:
                collections.add(
                    collection, collections.Upload(path.name, file, "", readers), by=None
                )
