"""Hand-written statements, and sending several of them in one round trip."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from psycopg import errors, generators, pq
from psycopg.abc import PQGen, Transformer
from psycopg.pq.abc import PGconn, PGresult

# The names under which a connection has prepared statements, by their text and their types.
Names = dict[tuple[str, tuple[int, ...]], bytes]


class Kind(Enum):
    READ = auto()  # It changes nothing and takes no lock.
    LOCK = auto()  # It reads rows and locks them.
    WRITE = auto()  # Anything else.
    SAVEPOINT = auto()  # It makes one, releases one or rolls back to one.


@dataclass(eq=False, slots=True)
class Statement:
    kind: Kind
    query: str
    values: Sequence[Any] = ()  # Dumped, as the next two say.
    types: tuple[int, ...] = ()
    formats: Sequence[pq.Format] | None = None
    binary: bool = False  # Of its result.
    recurs: bool = False  # Whether it is worth preparing.
    result: PGresult | None = None
    loader: Transformer | None = None  # Of its rows, if it has any.

    def rows(self) -> list[tuple[Any, ...]]:
        if self.result is None:
            raise errors.ProgrammingError("The statement failed, or was rolled back unsent.")
        return self.loader.load_rows(0, self.result.ntuples, tuple) if self.loader else []


def pipeline(pgconn: PGconn, statements: Sequence[Statement], names: Names | None) -> PQGen[None]:
    """Give each statement its result. With `names`, each is prepared when it is first sent.

    Outside a transaction they commit together. psycopg's own pipeline writes to the socket for each
    statement, so PostgreSQL is woken as often as without one.
    """
    awaited: list[Statement | Names] = []
    new: Names = {}
    pgconn.enter_pipeline_mode()
    for one in statements:
        key = one.query, one.types
        if names is None or not one.recurs:
            query = one.query.encode()
            pgconn.send_query_params(query, one.values, one.types, one.formats, one.binary)
        else:
            if not (name := names.get(key) or new.get(key)):
                name = new[key] = b"agentstate_%d" % (len(names) + len(new))
                pgconn.send_prepare(name, one.query.encode(), one.types)
                awaited.append({key: name})
            pgconn.send_query_prepared(name, one.values, one.formats, one.binary)
        awaited.append(one)
    pgconn.pipeline_sync()
    yield from generators.send(pgconn)

    results: list[PGresult] = []
    while not results or results[-1].status != pq.ExecStatus.PIPELINE_SYNC:
        if not (arrived := (yield from generators.fetch_many(pgconn))):
            raise errors.OperationalError(pgconn.get_error_message())
        results += arrived
    pgconn.exit_pipeline_mode()

    for index, result in enumerate(results[:-1]):  # One more than awaited if the commit failed.
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        if isinstance(asked := awaited[index], Statement):
            asked.result = result
        elif names is not None:
            names |= asked
