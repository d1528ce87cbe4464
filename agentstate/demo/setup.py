"""The demo's members, their rights, and a secret."""

from collections.abc import Callable

from django.utils.crypto import get_random_string

from agentstate.accounts import members, scope, secrets
from agentstate.accounts.models import Member, Role
from agentstate.approvals import queues
from agentstate.demo import loans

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
    return sign_ins
