from typing import Any

from django.apps import apps
from django.dispatch import receiver

from agentstate.accounts.signals import account_changed


@receiver(account_changed)
def forget_erased_member(action: str, user: Any, **kwargs: Any) -> None:
    if action == "member.erased":
        for model in apps.get_app_config("demo").get_models():
            if model.__name__ != "Payment":  # Those are the organisation's.
                model._default_manager.filter(owner=user).delete()
