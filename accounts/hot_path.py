"""Calls a database function that sets its own scope, as one statement and one round trip."""

from typing import Any

import psycopg
from django.db import connections


def call(function: str, *values: Any) -> tuple[Any, ...] | None:
    """Its first row. Outside a transaction, it commits by itself."""
    database: Any = connections["default"]
    query = f"SELECT * FROM {function}({', '.join(['%s'] * len(values))})"
    with database.wrap_database_errors:
        if database.in_atomic_block:
            return _first(database.connection, query, values)
        # Straight from the pool: Django's own checkout costs as much as the write.
        pool = database.pool
        if pool.closed:
            pool.open()
        pooled = pool.getconn()
        try:
            return _first(pooled, query, values)
        finally:
            pool.putconn(pooled)


def _first(
    pooled: psycopg.Connection, query: str, values: tuple[Any, ...]
) -> tuple[Any, ...] | None:
    return psycopg.Cursor(pooled).execute(query, values).fetchone()
