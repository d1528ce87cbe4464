"""Admins' rules, which tighten a tool's policy without a deploy."""

from datetime import timedelta
from typing import Any

from django.db import transaction

from agentstate.accounts.models import Member
from agentstate.approvals import signals
from agentstate.approvals.models import DEFAULT_DEADLINE, Queue, Rule
from agentstate.approvals.policy import Approval, FromProgram, MovedByRule, NamedInQueue
from agentstate.audit.events import record
from agentstate.core import database
from agentstate.core.refusals import NotAllowed

TERMS = ["queue", "level", "reviewers", "deadline", "forbids_standing"]

_RULE = "SELECT * FROM approvals_rule WHERE organisation_id = %s AND tool = %s"


def tightened(organisation_id: int, tool: str, asked: Approval | None) -> Approval | None:
    """The review that an action needs, given the one that its code asked for."""
    if not (found := database.fetch_objects(Rule, _RULE, [organisation_id, tool])):
        return asked
    (rule,) = found
    if rule.blocked:
        raise NotAllowed(block_notice(tool))
    terms = asked or Approval()
    queue = rule.queue.name if rule.queue else terms.queue
    reviewed_in = {queue, terms.queue} if asked and asked.has_queue else {queue}
    deadlines = [_deadline_of(organisation_id, name) for name in reviewed_in]
    tighter: dict[str, Any] = vars(terms) | {
        "confirm": False,
        "queue": queue,
        "level": max(terms.level, rule.level),
        "reviewers": max(terms.reviewers, rule.reviewers),
        "deadline": min(filter(None, [terms.deadline, rule.deadline, *deadlines])),
        "standing": terms.standing and not rule.forbids_standing,
    }
    if len(reviewed_in) > 1:
        return MovedByRule(**tighter, code_queue=terms.queue, code_level=terms.level)
    needs_level = rule.queue or rule.level > 1 or isinstance(terms, FromProgram)
    return (NamedInQueue if terms.by is not None and needs_level else Approval)(**tighter)


def is_blocked(organisation_id: int, tool: str) -> bool:
    return Rule.objects.filter(organisation=organisation_id, tool=tool, blocked=True).exists()


def require_unblocked(organisation_id: int, tool: str) -> None:
    if is_blocked(organisation_id, tool):
        raise NotAllowed(block_notice(tool))


def block_notice(tool: str) -> str:
    return f"An admin has blocked the tool {tool}."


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
    forbids_standing: bool = False,
) -> Rule:
    """Tighten the tool's rule. Whatever was stricter in the existing rule stays."""
    by.require_admin()
    rule, _ = Rule.objects.select_for_update().get_or_create(
        organisation_id=by.organisation_id, tool=tool
    )
    return _save(
        rule,
        by,
        blocked=blocked or rule.blocked,
        queue=queue or rule.queue,
        level=max(level, rule.level),
        reviewers=max(reviewers, rule.reviewers),
        deadline=min(filter(None, [deadline, rule.deadline]), default=None),
        forbids_standing=forbids_standing or rule.forbids_standing,
    )


@transaction.atomic
def change_rule(rule: Rule, *, by: Member, **changes: Any) -> None:
    """Change a rule's `TERMS`, or whether it is `blocked`. What is not given stays as it is."""
    by.require_admin()
    rule.refresh_from_db(from_queryset=Rule.objects.select_for_update())
    _save(rule, by, **changes)


@transaction.atomic
def remove_rule(rule: Rule, *, by: Member) -> None:
    by.require_admin()
    rule.delete()
    record("rule.removed", by.organisation_id, actor=by, tool=rule.tool)


def _save(rule: Rule, by: Member, **changes: Any) -> Rule:
    for name, value in changes.items():
        setattr(rule, name, value)
    rule.save()
    content = {name: str(value) for name in ["blocked", *TERMS] if (value := getattr(rule, name))}
    record("rule.set", by.organisation_id, actor=by, tool=rule.tool, content=content)
    if rule.blocked:
        signals.tool_blocked.send(Rule, tool=rule.tool, by=by)
    return rule


def _deadline_of(organisation_id: int, name: str) -> timedelta:
    queue = Queue.objects.filter(organisation=organisation_id, name=name).first()
    return queue.deadline if queue else DEFAULT_DEADLINE
