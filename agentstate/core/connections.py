"""psycopg connections for databases that sleep, move, or have short-lived passwords."""

import os
import select
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, Self

import psycopg
from django import db
from django.utils.module_loading import import_string

PASSWORD_FROM = "AGENTSTATE_DATABASE_PASSWORD_FROM"
TRUSTED_FOR = 10  # Seconds after a health check in which a quiet socket counts as alive.
MAX_PREPARED = 200  # Statements for each connection.
# Without these, the kernel waits for hours for a server that has vanished.
_TIMEOUTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "tcp_user_timeout": 40_000,
}

_prepares_statements = ContextVar("prepares_statements", default=False)
_statement_settings: ContextVar[Mapping[str, str] | None] = ContextVar("settings", default=None)


@contextmanager
def prepared_statements() -> Iterator[None]:
    """Have psycopg prepare the ORM's statements in this block, for work that every message needs.

    Under row-level security, planning a query costs more than running it. This is not the default
    because a prepared statement has at most 65,535 parameters and may get a generic plan, and
    because a tool's own SQL expects Django's usual binding. So run no tool in this block.
    """
    token = _prepares_statements.set(True)
    try:
        yield
    finally:
        _prepares_statements.reset(token)


@contextmanager
def each_statement_with(settings: Mapping[str, str] | None) -> Iterator[None]:
    """Give each statement in this block these PostgreSQL settings, with no transaction around them.

    A session's settings would reach other clients behind PgBouncer, and a transaction's cost three
    more round trips. The statements are prepared, as in `prepared_statements`. None ends all this.
    """
    token = _statement_settings.set(settings)
    try:
        yield
    finally:
        _statement_settings.reset(token)


def statement_settings() -> Mapping[str, str]:
    return _statement_settings.get() or {}


class _CursorWithSettings(psycopg.Cursor):
    """Sends the settings and the statement in one pipeline, which is one implicit transaction."""

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        connection, settings = self.connection, statement_settings()
        calls = ", ".join(["set_config(%s, %s, true)"] * len(settings))
        with connection.pipeline():
            psycopg.Cursor(connection).execute(f"SELECT {calls}", [*chain(*settings.items())])
            return super().execute(query, params, **options)


class Connection(psycopg.Connection):
    """The pool's `connection_class`."""

    checked_at = 0.0

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        if source := os.environ.get(PASSWORD_FROM):
            try:
                options["password"] = import_string(source.replace(":", "."))()
            except Exception as error:
                cause = error if isinstance(error, ImportError) else type(error).__name__
                raise psycopg.OperationalError(f"{PASSWORD_FROM} failed: {cause}") from error
        connection = super().connect(conninfo, **_TIMEOUTS | options)
        connection.prepared_max = MAX_PREPARED
        if connection.autocommit and connection._is_behind_a_pooler():
            connection.prepare_threshold = None  # The next statement may get another session.
        return connection

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        if statement_settings():
            return _CursorWithSettings(self)
        # An execute wrapper may add a second statement, as `pgtrigger.ignore` does.
        if _prepares_statements.get() and not (args or kwargs or db.connection.execute_wrappers):
            return psycopg.Cursor(self)  # Django's cursor binds parameters in the client.
        return super().cursor(*args, **kwargs)

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        """Report any error that ends the session as an outage, such as a transaction's timeout."""
        try:
            return super().wait(*args, **kwargs)
        except psycopg.InternalError as error:
            if error.diag.severity_nonlocalized in {"FATAL", "PANIC"}:
                raise psycopg.OperationalError(str(error)) from error
            raise

    def is_alive(self) -> bool:
        """Unlike CONN_HEALTH_CHECKS, this takes no round trip for a connection in regular use."""
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        if poller.poll(0) or time.monotonic() > self.checked_at + TRUSTED_FOR:
            try:
                psycopg.Cursor(self).execute("")
            except psycopg.OperationalError:
                return False
            self.checked_at = time.monotonic()
        return True

    def _is_behind_a_pooler(self) -> bool:
        """Detect a pooler, which gives its client a different process id from the server's."""
        return self.execute("SELECT pg_backend_pid()").fetchone() != (self.info.backend_pid,)
