"""What Django's PostgreSQL backend leaves to us: raw SQL, prepared statements and outages."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tenacity
from django.db import InterfaceError, OperationalError, connection
from django.db.models import Model
from psycopg import pq

from agentstate.core.connections import prepared_statements

OUTAGES = (OperationalError, InterfaceError)

Row = tuple[Any, ...]
Parameters = Sequence[Any] | Mapping[str, Any]

# For recording what only this process knows, such as a tool's result.
retry_during_outage = tenacity.retry(
    retry=tenacity.retry_if_exception_type(OUTAGES),
    wait=tenacity.wait_fixed(0.2),
    stop=tenacity.stop_after_delay(120),
    reraise=True,
)


def execute(query: str, parameters: Parameters = ()) -> None:
    with _cursor() as cursor:
        cursor.execute(query, parameters)


def fetch_all(query: str, parameters: Parameters = (), *, binary: bool = False) -> list[Row]:
    with _cursor() as cursor:
        if binary:
            cursor.cursor.format = pq.Format.BINARY
        rows: list[Row] = cursor.execute(query, parameters).fetchall()
        return rows


def fetch_one(query: str, parameters: Parameters = ()) -> Row | None:
    return next(iter(fetch_all(query, parameters)), None)


def fetch_value(query: str, parameters: Parameters = ()) -> Any:
    """For a query that always returns one row of one column."""
    ((value,),) = fetch_all(query, parameters)
    return value


def update(instance: Model, **fields: Any) -> None:
    """Set fields on an instance and save only those.

    A field set to an expression reloads on use.
    """
    type(instance)._base_manager.filter(pk=instance.pk).update(**fields)
    for name, value in fields.items():
        if hasattr(value, "resolve_expression"):
            vars(instance).pop(name, None)
        else:
            setattr(instance, name, value)


def release_connection() -> None:
    """Return this thread's connection to the pool, unless a transaction still needs it."""
    if connection.connection and not connection.in_atomic_block:
        connection.close()


@contextmanager
def _cursor() -> Iterator[Any]:
    try:
        with prepared_statements(), connection.cursor() as cursor:
            yield cursor
    finally:
        release_connection()
