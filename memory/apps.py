from django.apps import AppConfig


class MemoryConfig(AppConfig):
    name = "agentstate.memory"

    def ready(self) -> None:
        import agentstate.memory.receivers  # noqa: F401
