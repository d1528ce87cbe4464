"""Admins' rules, which tighten a tool's policy without a deploy."""

from dataclasses import replace
from datetime import timedelta

from django.db import transaction

from accounts.errors import NotAllowed
from accounts.models import Member
from approvals.models import Queue, Rule
from approvals.policy import Approval
from audit.events import record


def tightened(organisation_id: int, tool: str, asked: Approval | None) -> Approval | None:
    """The review that an action needs, given the one that its code asked for."""
    rules = Rule.objects.filter(organisation=organisation_id, tool=tool)
    rule = rules.select_related("queue").first()
    if rule is None:
        return asked
    if rule.blocked:
        raise NotAllowed(f"An admin has blocked the tool {tool}.")
    asked = asked or Approval()
    return replace(
        asked,
        confirm=False,
        queue=rule.queue.name if rule.queue else asked.queue,
        level=max(asked.level, rule.level),
        reviewers=max(asked.reviewers, rule.reviewers),
        deadline=min(filter(None, [asked.deadline, rule.deadline]), default=None),
    )


@transaction.atomic
def set_rule(
    tool: str,
    *,
    by: Member,
    blocked: bool = False,
    queue: Queue | None = None,
    level: int = 1,
    reviewers: int = 1,
    deadline: timedelta | None = None,
) -> None:
    by.require_admin()
    terms = {
        "blocked": blocked,
        "queue": queue,
        "level": level,
        "reviewers": reviewers,
        "deadline": deadline,
    }
    Rule.objects.update_or_create(organisation_id=by.organisation_id, tool=tool, defaults=terms)
    content = {name: str(value) for name, value in terms.items() if value}
    record("rule.set", by.organisation_id, actor=by, tool=tool, content=content)


@transaction.atomic
def remove_rule(rule: Rule, *, by: Member) -> None:
    by.require_admin()
    rule.delete()
    record("rule.removed", by.organisation_id, actor=by, tool=rule.tool)
