import os
import select
import time
from collections.abc import Sequence
from typing import Any, Self

import psycopg
from django.utils.functional import cached_property
from django.utils.module_loading import import_string
from psycopg import abc
from psycopg.adapt import PyFormat, Transformer

from agentstate.core.database.statements import Kind, Names, Statement, pipeline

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
    prepared_names: Names | None = None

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
            self.prepared_names = {}

    def statement(self, kind: Kind, query: str, values: Sequence[Any], **more: bool) -> Statement:
        dumper = self._dumper
        dumped = dumper.dump_sequence(values, [PyFormat.AUTO] * len(values))
        return Statement(kind, query, dumped, dumper.types or (), dumper.formats, **more)  # type: ignore[arg-type]

    def send(self, statements: Sequence[Statement]) -> None:
        if not statements:
            return
        try:
            self.wait(pipeline(self.pgconn, statements, self.prepared_names))
        except BaseException:
            if (
                not self.closed and self.pgconn.pipeline_status
            ):  # Results may still be on their way.
                self.pgconn.finish()
            raise
        # Now, because the connection may be closed by the time that the rows are wanted.
        for one in statements:
            if one.result is not None and one.result.ntuples:
                one.loader = Transformer(self)
                one.loader.set_pgresult(one.result)

    @cached_property
    def _dumper(self) -> abc.Transformer:
        return Transformer(self)

    def check(self) -> None:
        """Raise if the connection is dead. A quiet socket that was checked lately is trusted."""
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        if poller.poll(0) or time.monotonic() > self.checked_at + TRUSTED_FOR:
            self.execute("")
            self.checked_at = time.monotonic()
