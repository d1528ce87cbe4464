"""Ties a Slack user to a member. A signed-in member gets a code here, and sends it from Slack.

No name or address proves who a Slack user is. Nor does it work the other way round, with a link
from Slack: a reviewer could be tricked into opening someone else's.
"""

import hashlib
import secrets
from datetime import timedelta

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import deciders
from agentstate.approvals.models import SlackApp, SlackUser
from agentstate.approvals.slack import connection, delivery
from agentstate.audit.events import record
from agentstate.core import clock
from agentstate.core.refusals import Conflict, Invalid

CODE_LASTS = timedelta(minutes=10)


def new_code(member: Member) -> str:
    if not connection.app_of(member.organisation_id):
        raise Conflict("Your organisation has not connected Slack.")
    code = secrets.token_hex(12)
    with scope.of_member(member):
        SlackUser.objects.update_or_create(
            member=member,
            organisation_id=member.organisation_id,
            defaults={"code_digest": _digest(code), "code_expires_at": clock.now() + CODE_LASTS},
        )
    return code


def connect(app: SlackApp, code: str, slack_id: str, slack_name: str) -> Member:
    with scope.of_organisation(app.organisation_id):
        ours = SlackUser.objects.filter(organisation=app.organisation_id)
        waiting = ours.filter(code_digest=_digest(code), code_expires_at__gt=clock.Now())
        if not (user := waiting.select_for_update().first()):
            raise Invalid("That code is wrong, has been used, or is over 10 minutes old.")
        if other := ours.filter(slack_id=slack_id).exclude(pk=user.pk).first():
            raise Conflict(f"You are connected to {other.member}. Disconnect there first.")
        user.slack_id, user.slack_name, user.code_digest = slack_id, slack_name[:200], ""
        user.save()
        about = {"actor": user.member, "user_id": user.pk, "content": {"slack_id": slack_id}}
        record("slack.user_connected", app.organisation_id, **about)
        delivery.send_backlog_soon(user.member)
        return user.member


def disconnect(member: Member, *, by: Member | None = None) -> None:
    with scope.of_organisation(member.organisation_id):
        if SlackUser.objects.filter(member=member).delete()[0]:
            record("slack.user_disconnected", member.organisation_id, actor=by, user_id=member.pk)


def member_of(app: SlackApp, slack_id: str) -> Member | None:
    """Needs the organisation's scope."""
    found = deciders.eligible(app.organisation_id).filter(slack_user__slack_id=slack_id)
    return found.first() if slack_id else None


def _digest(code: str) -> str:
    return hashlib.sha256(code.encode(errors="replace")).hexdigest()
