import os
import select
import time
from typing import Any, Self

import psycopg
from django.utils.module_loading import import_string

PASSWORD_FROM = "AGENTSTATE_DATABASE_PASSWORD_FROM"
TRUSTED_FOR = 1  # Seconds.


class Connection(psycopg.Connection):
    checked_at = 0.0

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        if source := os.environ.get(PASSWORD_FROM):
            try:
                options["password"] = import_string(source.replace(":", "."))()
            except Exception as error:
                cause = error if isinstance(error, ImportError) else type(error).__name__
                raise psycopg.OperationalError(f"{PASSWORD_FROM} failed: {cause}") from error
        options.setdefault("connect_timeout", 5)
        return super().connect(conninfo, **options)

    def check(self) -> None:
        """A server that hangs up says so, and an idle connection has nothing else to read. So a
        busy one needs no round trip to be believed."""
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        if poller.poll(0) or time.monotonic() > self.checked_at + TRUSTED_FOR:
            self.execute("")
            self.checked_at = time.monotonic()
