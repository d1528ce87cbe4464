from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "agentstate.approvals"

    def ready(self) -> None:
        import agentstate.approvals.receivers  # noqa: F401
