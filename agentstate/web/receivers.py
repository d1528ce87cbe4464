from typing import Any

from allauth.mfa.signals import authenticator_added, authenticator_removed
from django.apps import apps
from django.dispatch import receiver

from agentstate.accounts import members, scope
from agentstate.accounts.signals import account_changed


@receiver(account_changed)
def forget_sign_ins(action: str, user: Any, **kwargs: Any) -> None:
    """Delete what django-allauth keeps of an erased member."""
    if action == "member.erased":
        for model in ("account.EmailAddress", "mfa.Authenticator", "socialaccount.SocialAccount"):
            apps.get_model(model).objects.filter(user=user).delete()


@receiver([authenticator_added, authenticator_removed])
def note_second_factor(signal: Any, user: Any, authenticator: Any, **kwargs: Any) -> None:
    action = f"member.second_factor_{'added' if signal is authenticator_added else 'removed'}"
    with scope.of_member(user):
        members.announce(action, user.organisation_id, by=user, user=user, kind=authenticator.type)
