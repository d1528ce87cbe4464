from django.apps import AppConfig


class RuntimeConfig(AppConfig):
    name = "agentstate.runtime"

    def ready(self) -> None:
        import agentstate.runtime.receivers  # noqa: F401
