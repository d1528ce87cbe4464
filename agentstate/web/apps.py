from typing import Any

from django.apps import AppConfig, apps

from agentstate.accounts import scope
from agentstate.accounts.signals import account_changed


class WebConfig(AppConfig):
    name = "agentstate.web"

    def ready(self) -> None:
        from allauth.mfa import signals

        account_changed.connect(forget_sign_ins)
        signals.authenticator_added.connect(note_second_factor)
        signals.authenticator_removed.connect(note_second_factor)


def forget_sign_ins(action: str, user: Any, **kwargs: Any) -> None:
    """What django-allauth keeps of an erased member."""
    if action == "member.erased":
        for model in ("account.EmailAddress", "mfa.Authenticator", "socialaccount.SocialAccount"):
            apps.get_model(model).objects.filter(user=user).delete()


def note_second_factor(signal: Any, user: Any, authenticator: Any, **kwargs: Any) -> None:
    from allauth.mfa import signals

    from agentstate.accounts.members import announce

    what = "added" if signal is signals.authenticator_added else "removed"
    action = f"member.second_factor_{what}"
    with scope.of_member(user):
        announce(action, user.organisation_id, by=user, user=user, kind=authenticator.type)
