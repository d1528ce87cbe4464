from typing import Any

from django.apps import AppConfig

from agentstate.accounts.signals import account_changed


class DemoConfig(AppConfig):
    name = "agentstate.demo"

    def ready(self) -> None:
        account_changed.connect(self.forget_erased_member)

    def forget_erased_member(self, action: str, user: Any, **kwargs: Any) -> None:
        if action == "member.erased":
            for model in self.get_models():
                model._default_manager.filter(owner=user).delete()
