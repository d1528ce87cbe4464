from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool

from agentstate.core.database.connections import Connection


class DatabaseWrapper(base.DatabaseWrapper):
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

    def _configure(self, connection: Connection) -> None:
        self._configure_connection(connection)  # type: ignore[attr-defined]
        connection.prepare_if_direct()


def _check(connection: Any) -> None:
    try:
        connection.check()
    except psycopg.OperationalError:
        # The rest have gone too, and the pool would wait longer after each one that it found dead.
        connection._pool.drain()
        raise
