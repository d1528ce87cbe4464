"""Hand-written SQL, for what every step, message and page has to do.

Building and planning an ORM query under row-level security costs several times what running it
does. These statements are prepared once for each connection, unless a pooler stands in between.
"""

from collections.abc import Callable
from functools import cache
from itertools import count, islice
from typing import Any, TypeVar

from django.db import connections
from django.db.models import Model

M = TypeVar("M", bound=Model)
Row = tuple[Any, ...]


def rows(query: str, *values: Any, binary: bool = False) -> list[Row]:
    """Run a query with $1, $2 and so on as parameters. Outside a transaction it commits."""
    database: Any = connections["default"]
    with database.wrap_database_errors:
        if database.in_atomic_block:
            database.validate_no_broken_transaction()
            return list(database.connection.rows(query, values, binary))
        # Straight from the pool: Django's own checkout costs as much as a write.
        pool = database.pool
        if pool.closed:
            pool.open()
        pooled = pool.getconn()
        try:
            return list(pooled.rows(query, values, binary))
        finally:
            pool.putconn(pooled)


def call(function: str, *values: Any) -> Row | None:
    """The first row that a SQL function returns. A tuple is passed as a composite value."""
    sizes: list[int] = []
    flat: list[Any] = []
    for value in values:
        sizes.append(len(value) if isinstance(value, tuple) else 0)
        flat += value if isinstance(value, tuple) else [value]
    return next(iter(rows(_call(function, *sizes), *flat)), None)


def select(model: type[M], clauses: str, *values: Any) -> list[M]:
    """The instances that `SELECT ... FROM table AS this <clauses>` finds."""
    query, restore = _select(model, clauses)
    return [model.from_db("default", (), restore(row)) for row in rows(query, *values)]


def get(model: type[M], pk: Any, *, lock: bool = False) -> M:
    for found in select(model, f"WHERE id = $1{' FOR NO KEY UPDATE' if lock else ''}", pk):
        return found
    raise model.DoesNotExist  # type: ignore[attr-defined]


@cache
def _call(function: str, *sizes: int) -> str:
    names = (f"${number}" for number in count(1))
    given = [f"ROW({', '.join(islice(names, size))})" if size else next(names) for size in sizes]
    return f"SELECT * FROM {function}({', '.join(given)})"


@cache
def _select(model: type[Model], clauses: str) -> tuple[str, Callable[[Row], list[Any]]]:
    fields: Any = model._meta.concrete_fields
    converters = [getattr(field, "from_db_value", None) for field in fields]

    def restore(row: Row) -> list[Any]:
        pairs = zip(converters, row, strict=True)
        return [convert(value, None, None) if convert else value for convert, value in pairs]

    columns = ", ".join(f'this."{field.column}"' for field in fields)
    return f"SELECT {columns} FROM {model._meta.db_table} AS this {clauses}", restore
