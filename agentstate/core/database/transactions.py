"""A transaction that makes as few round trips as it can.

A statement is held back until its result, or that of a later one, is needed. BEGIN, savepoints and
the scope travel with the statements. They reach PostgreSQL in the order in which they were made.
"""

from collections.abc import Mapping
from typing import Any

from psycopg import pq

from agentstate.core.database.connections import Connection
from agentstate.core.database.statements import Kind, Statement

Settings = Mapping[str, str]  # PostgreSQL's, as with SET LOCAL.

MAX_CACHED = 32
_UNKNOWN = object()


class Transaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unsent: list[tuple[Statement, Settings | None]] = []
        self._in_force: dict[str, Any] = {}
        self._cache: dict[Any, Statement] = {}

    def add(self, statement: Statement, settings: Settings) -> Statement:
        """Give the statement that will have the result: this one, or the same one from earlier.

        A read is answered once, until the transaction writes or takes a new lock.
        """
        if statement.kind is Kind.WRITE:
            self._cache.clear()
        else:
            values = (None if value is None else bytes(value) for value in statement.values)
            key = (statement.query, *values, *settings.items())
            if earlier := self._cache.get(key):
                return earlier
            if statement.kind is Kind.LOCK or len(self._cache) >= MAX_CACHED:
                self._cache.clear()
            self._cache[key] = statement
        self._unsent.append((statement, settings))
        return statement

    def send(self) -> None:
        """Until something is written or locked there is no need to begin, nor to commit."""
        if self._has_begun or any(one.kind in {Kind.LOCK, Kind.WRITE} for one, _ in self._unsent):
            self._send_in_transaction()
        else:
            self._send_without_savepoints()

    def catch_up(self, settings: Settings) -> None:
        """Get ready for a statement that does not come through here, such as the ORM's."""
        self._cache.clear()
        self._send_in_transaction(settings)

    def commit(self, settings: Settings) -> None:
        if self._has_begun:
            self._unsent.append((Statement(Kind.WRITE, "COMMIT"), settings))
            self._send_in_transaction()
        else:
            self._send_without_savepoints()

    def savepoint(self, name: str) -> None:
        self._unsent.append((Statement(Kind.SAVEPOINT, f"SAVEPOINT {name}"), None))

    def release(self, name: str) -> None:
        if (made := self._unsent_savepoint(name)) is None:
            self._unsent.append((Statement(Kind.SAVEPOINT, f"RELEASE SAVEPOINT {name}"), None))
        else:
            del self._unsent[made]  # Nothing can be rolled back to it any more.

    def roll_back_to(self, name: str) -> None:
        self._cache.clear()
        if (made := self._unsent_savepoint(name)) is None:
            self._unsent = []
            self._in_force = dict.fromkeys(self._in_force, _UNKNOWN)
            self._connection.send([Statement(Kind.SAVEPOINT, f"ROLLBACK TO SAVEPOINT {name}")])
        else:
            del self._unsent[made + 1 :]

    @property
    def _has_begun(self) -> bool:
        """Also true of a connection that is lost, so that nothing goes on in a new transaction."""
        return self._connection.pgconn.transaction_status != pq.TransactionStatus.IDLE

    def _unsent_savepoint(self, name: str) -> int | None:
        queries = [one.query for one, _ in self._unsent]
        return queries.index(query) if (query := f"SAVEPOINT {name}") in queries else None

    def _send_in_transaction(self, settings: Settings | None = None) -> None:
        unsent, self._unsent = self._unsent, []
        beginning = [] if self._has_begun else [Statement(Kind.WRITE, "BEGIN")]
        self._send([*beginning, *self._with_settings(unsent), *self._change_to(settings)])

    def _send_without_savepoints(self) -> None:
        unsent = [entry for entry in self._unsent if entry[0].kind is not Kind.SAVEPOINT]
        self._unsent = [entry for entry in self._unsent if entry[0].kind is Kind.SAVEPOINT]
        statements, self._in_force = self._with_settings(unsent), {}
        self._send(statements)

    def _send(self, statements: list[Statement]) -> None:
        try:
            self._connection.send(statements)
        except BaseException:
            self._cache.clear()
            raise

    def _with_settings(self, unsent: list[tuple[Statement, Settings | None]]) -> list[Statement]:
        return [one for entry, settings in unsent for one in [*self._change_to(settings), entry]]

    def _change_to(self, settings: Settings | None) -> list[Statement]:
        if settings is None:
            return []
        wanted = dict.fromkeys(self._in_force) | dict(settings)  # None is the default.
        changed = [pair for pair in wanted.items() if pair[1] != self._in_force.get(pair[0])]
        self._in_force = wanted
        if not changed:
            return []
        calls = (f"set_config('{name}', ${n}, true)" for n, (name, _) in enumerate(changed, 1))
        values = [None if value is None else value.encode() for _, value in changed]
        query = f"SELECT {', '.join(calls)}"
        return [Statement(Kind.WRITE, query, values, (0,) * len(values), recurs=True)]
