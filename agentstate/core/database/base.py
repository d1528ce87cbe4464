from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool

from agentstate.core import activity
from agentstate.core.database.connections import Connection
from agentstate.core.database.transactions import Settings, Transaction


class DatabaseWrapper(base.DatabaseWrapper):
    """psycopg stays in autocommit mode: `Transaction` begins and commits."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.transaction: Transaction | None = None
        self.local_settings: Settings = {}
        self.execute_wrappers.append(self._execute_after_catching_up)

    @contextmanager
    def set_local(self, settings: Settings) -> Iterator[None]:
        """Like SET LOCAL, for the statements that a transaction makes in this block."""
        outer, self.local_settings = self.local_settings, {**self.local_settings, **settings}
        try:
            yield
        finally:
            self.local_settings = outer

    @property
    def pool(self) -> Any:
        pools = self._connection_pools  # type: ignore[attr-defined]
        if self.alias not in pools:
            pool = ConnectionPool(
                connection_class=Connection,
                kwargs=self.get_connection_params() | {"autocommit": True},
                open=False,
                configure=self._configure,
                check=_check,
                **self.settings_dict["OPTIONS"]["pool"],
            )
            pools.setdefault(self.alias, pool)
        return pools[self.alias]

    def create_cursor(self, name: str | None = None) -> Any:
        self._catch_up()  # A cursor's `copy` passes no execute wrapper.
        return super().create_cursor(name)

    def _execute_after_catching_up(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        with self.wrap_database_errors:
            self._catch_up()
        return execute(*arguments)

    def _catch_up(self) -> None:
        if self.transaction and not self.needs_rollback:
            self.transaction.catch_up(self.local_settings)

    def _set_autocommit(self, autocommit: bool) -> None:
        self.transaction = None if autocommit else Transaction(self.connection)

    def _commit(self) -> None:
        if ended := self._next_transaction():
            activity.report()  # Again, in case the transaction was long.
            with self.wrap_database_errors:
                ended.commit(self.local_settings)

    def _rollback(self) -> None:
        self._next_transaction()
        super()._rollback()  # type: ignore[misc]

    def _next_transaction(self) -> Transaction | None:
        ended, self.transaction = (
            self.transaction,
            self.transaction and Transaction(self.connection),
        )
        return ended

    def _savepoint(self, sid: str) -> None:
        assert self.transaction
        self.transaction.savepoint(sid)

    def _savepoint_commit(self, sid: str) -> None:
        assert self.transaction
        self.transaction.release(sid)

    def _savepoint_rollback(self, sid: str) -> None:
        assert self.transaction
        with self.wrap_database_errors:
            self.transaction.roll_back_to(sid)

    def _close(self) -> None:
        self.transaction = None
        super()._close()  # type: ignore[misc]

    def _configure(self, connection: Connection) -> None:
        self._configure_connection(connection)  # type: ignore[attr-defined]
        connection.prepare_if_direct()


def _check(connection: Any) -> None:
    activity.report()
    try:
        connection.check()
    except psycopg.OperationalError:
        # The rest have gone too, and the pool would wait longer after each one that it found dead.
        connection._pool.drain()
        raise
