from django.apps import AppConfig


class AuditConfig(AppConfig):
    name = "agentstate.audit"

    def ready(self) -> None:
        import agentstate.audit.receivers  # noqa: F401
