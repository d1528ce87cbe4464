"""Records what happens in accounts and in Django's sign-in, which cannot call this app."""

from typing import Any

from django.contrib.auth.signals import user_logged_in, user_logged_out, user_login_failed
from django.dispatch import receiver

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.accounts.signals import account_changed
from agentstate.audit.events import record
from agentstate.core import exact


@receiver(account_changed)
def record_change(
    action: str,
    organisation_id: int,
    actor: Member | None,
    user: Member | None,
    details: dict[str, Any],
    **kwargs: Any,
) -> None:
    record(action, organisation_id, actor=actor, user_id=user.pk if user else None, content=details)


@receiver([user_logged_in, user_logged_out])
def record_session(signal: object, user: Member | None, **kwargs: Any) -> None:
    if user:
        action = "member.signed_in" if signal is user_logged_in else "member.signed_out"
        with scope.of_member(user):
            record(action, user.organisation_id, actor=user, user_id=user.pk)


@receiver(user_login_failed)
def record_failed_sign_in(credentials: dict[str, Any], **kwargs: Any) -> None:
    name = exact.clean(credentials.get("username", ""))
    with scope.everywhere():
        if member := Member.objects.filter(username__iexact=name).first():
            record("member.sign_in_failed", member.organisation_id, user_id=member.pk)
