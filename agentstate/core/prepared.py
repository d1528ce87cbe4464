"""Hand-written SQL, for what every step, message and page has to do.

Building and planning an ORM query under row-level security costs several times what running it
does. These statements are prepared once for each connection, unless a pooler stands in between.
Their parameters are $1, $2 and so on.

Inside a transaction they are lazy, like querysets: all that have been made go out together when the
rows of one are needed, or at the commit. Outside one, each runs and commits at once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import count, islice
from typing import Any, Generic, TypeVar, overload

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models import Model, QuerySet
from django.utils.functional import cached_property
from psycopg import ClientCursor

from agentstate.core.database.statements import Kind, Statement

T = TypeVar("T")
U = TypeVar("U")
M = TypeVar("M", bound=Model)
Row = tuple[Any, ...]


class Rows(Sequence[T], Generic[T]):
    """A statement's rows, which are fetched when they are first used."""

    def __init__(self, fetch: Callable[[], list[T]]) -> None:
        self._fetch = fetch

    @cached_property
    def _all(self) -> list[T]:
        return self._fetch()

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        return self._all[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def first(self) -> T | None:
        return next(iter(self), None)

    def map(self, convert: Callable[[T], U]) -> "Rows[U]":
        return Rows(lambda: [convert(one) for one in self])


def joined(parts: Iterable[Sequence[T]]) -> Rows[T]:
    made = [*parts]  # Now, so that they share a round trip.
    return Rows(lambda: [one for part in made for one in part])


@dataclass(frozen=True)
class Sql:
    """An expression in the place of a field's value. `{}` stands for each of its own values."""

    text: str
    values: tuple[Any, ...] = ()


def read(query: str, *values: Any, binary: bool = False) -> Rows[Row]:
    """For a query that changes nothing and takes no lock.

    A transaction runs the same one only once, until it writes or takes a lock. So a function can
    read ahead what others will ask for, and all of it takes one round trip.
    """
    return _run(Kind.READ, query, values, binary=binary)


def write(query: str, *values: Any) -> Rows[Row]:
    """If nothing uses its rows, an error in it is raised by a later statement or by the commit."""
    return _run(Kind.WRITE, query, values)


def execute(query: str, *values: Any) -> list[Row]:
    """Like `write`, but at once."""
    return list(write(query, *values))


def call(function: str, *values: Any) -> Rows[Row]:
    """`write`, with a SQL function. A tuple is passed as a composite value."""
    sizes: list[int] = []
    flat: list[Any] = []
    for value in values:
        sizes.append(len(value) if isinstance(value, tuple) else 0)
        flat += value if isinstance(value, tuple) else [value]
    return write(_call(function, *sizes), *flat)


def select(model: type[M], clauses: str, *values: Any, lock: bool = False) -> Rows[M]:
    """The instances that `SELECT ... FROM table AS this <clauses>` finds."""
    query, restore = _select(model, f"{clauses} FOR NO KEY UPDATE" if lock else clauses)
    found = _run(Kind.LOCK if lock else Kind.READ, query, values)
    return found.map(lambda row: model.from_db("default", (), restore(row)))


def get(model: type[M], pk: Any) -> M:
    for found in select(model, "WHERE id = $1", pk):
        return found
    raise model.DoesNotExist  # type: ignore[attr-defined]


def fetch(queryset: QuerySet[M]) -> Rows[M]:
    """`read`, for a queryset with no `select_related` and no lock. It is planned each time."""
    database: Any = connections["default"]
    compiler: Any = queryset.query.get_compiler(connection=database)
    try:
        sql, values = compiler.as_sql()
    except EmptyResultSet:
        return Rows(list)
    database.ensure_connection()
    with database.wrap_database_errors:
        query = ClientCursor(database.connection).mogrify(sql, values)
    found = _run(Kind.READ, query, (), recurs=False)
    fields = {compiler.select[n][0].target.attname: n for n in compiler.klass_info["select_fields"]}

    def restore(row: Row) -> M:
        instance = queryset.model.from_db("default", [*fields], [row[n] for n in fields.values()])
        vars(instance).update({name: row[n] for name, n in compiler.annotation_col_map.items()})
        return instance

    return Rows(lambda: [*map(restore, compiler.results_iter([[*found]]))])


def insert(instance: Model) -> None:
    """Save a new instance, which has its primary key already."""
    fields: Any = instance._meta.concrete_fields
    given = {one.attname: getattr(instance, one.attname) for one in fields}
    expressions, values = _assign(instance, given)
    columns, table = ", ".join(expressions), instance._meta.db_table
    write(f"INSERT INTO {table} ({columns}) VALUES ({', '.join(expressions.values())})", *values)
    instance._state.adding, instance._state.db = False, "default"


def update(instance: Model, **fields: Any) -> None:
    """Change these fields of the instance, and of its row if it has one yet."""
    if instance._state.adding or not fields:
        vars(instance).update(fields)
        return
    expressions, values = _assign(instance, fields)
    changes = ", ".join(f"{column} = {one}" for column, one in expressions.items())
    query = f"UPDATE {instance._meta.db_table} SET {changes} WHERE id = ${len(values) + 1}"
    write(query, *values, instance.pk)


def _assign(instance: Model, fields: dict[str, Any]) -> tuple[dict[str, str], list[Any]]:
    """Set the fields on the instance. Gives an expression for each column, and their values."""
    database, expressions = connections["default"], {}
    values: list[Any] = []
    for name, value in fields.items():
        field: Any = instance._meta.get_field(name)
        if hasattr(value, "resolve_expression"):  # Its `db_default`.
            value = Sql("DEFAULT")
        if isinstance(value, Sql):
            vars(instance).pop(name, None)  # Django loads it if anyone asks.
        else:
            setattr(instance, name, value)
            value = Sql("{}", (field.get_db_prep_save(value, database),))
        names = (f"${len(values) + n}" for n in range(1, len(value.values) + 1))
        expressions[f'"{field.column}"'] = value.text.format(*names)
        values += value.values
    return expressions, values


def _run(kind: Kind, query: str, values: Sequence[Any], **more: bool) -> Rows[Row]:
    database: Any = connections["default"]
    more = {"recurs": True} | more
    with database.wrap_database_errors:
        database.validate_no_broken_transaction()
        if transaction := database.transaction:
            statement = database.connection.statement(kind, query, values, **more)
            statement = transaction.add(statement, database.local_settings)
            return Rows(partial(_fetch, database, statement))
        # Straight from the pool: Django's own checkout costs as much as a write.
        pool = database.pool
        if pool.closed:
            pool.open()
        pooled = pool.getconn()
        try:
            pooled.send([statement := pooled.statement(kind, query, values, **more)])
        finally:
            pool.putconn(pooled)
        return Rows(statement.rows)


def _fetch(database: Any, statement: Statement) -> list[Row]:
    if statement.result is None and database.transaction:
        with database.wrap_database_errors:
            database.transaction.send()
    return statement.rows()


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
