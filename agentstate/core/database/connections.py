import os
import select
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import psycopg
from django.utils.module_loading import import_string

PASSWORD_FROM = "AGENTSTATE_DATABASE_PASSWORD_FROM"
TRUSTED_FOR = 10  # Seconds.
# Left to the kernel, a server that vanishes without a word is waited for for hours.
_TIMEOUTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "tcp_user_timeout": 40_000,
}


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
        return super().connect(conninfo, **_TIMEOUTS | options)

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        """Report any error that ends the session as an outage, such as a transaction's timeout."""
        try:
            return super().wait(*args, **kwargs)
        except psycopg.InternalError as error:
            if error.diag.severity_nonlocalized in {"FATAL", "PANIC"}:
                raise psycopg.OperationalError(str(error)) from error
            raise

    def prepare_if_direct(self) -> None:
        """Prepare statements, unless a pooler shares the session. A pooler fakes the process id."""
        if self.execute("SELECT pg_backend_pid()").fetchone() == (self.info.backend_pid,):
            self.prepare_threshold = 0  # The ORM binds its own values, so its queries never are.

    def begin(self, statements: str) -> None:
        """Begin a transaction and run these in it, in one round trip where psycopg takes two."""
        result = self.pgconn.exec_(f"BEGIN; {statements}".encode())
        if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
            raise psycopg.OperationalError(result.get_error_message())

    def rows(self, query: str, values: Sequence[Any], binary: bool) -> list[tuple[Any, ...]]:
        """Run a query for core.prepared. Each query keeps its cursor, and with it its adapters."""
        if (cursor := self._cursors.get(query)) is None:
            cursor = self._cursors[query] = psycopg.RawCursor(self)
        result = cursor.execute(query, values, binary=binary).pgresult
        found = [] if cursor.rownumber is None else cursor.fetchall()
        if result:
            result.clear()  # Or each cursor would hold on to its last.
        return found

    @cached_property
    def _cursors(self) -> dict[str, psycopg.RawCursor]:
        return {}

    def check(self) -> None:
        """Raise if the connection is dead. A quiet socket that was checked lately is trusted."""
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        if poller.poll(0) or time.monotonic() > self.checked_at + TRUSTED_FOR:
            self.execute("")
            self.checked_at = time.monotonic()
