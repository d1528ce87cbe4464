from typing import Any, TypeVar

from django.db.models import Model, Q, QuerySet

Row = TypeVar("Row", bound=Model)


def page(rows: QuerySet[Row], order: str, after: Any, size: int) -> tuple[list[Row], Any]:
    """The rows that follow the one whose key is `after`, and the `after` for the next page."""
    last = rows.model._default_manager.filter(pk=after).first() if after else None
    return first(following(rows, order, last), size)


def first(rows: QuerySet[Row], size: int) -> tuple[list[Row], Any]:
    """The first rows, and the `after` for the next page if there is one."""
    found = list(rows[: size + 1])
    return found[:size], found[size - 1].pk if found[size:] else None


def following(rows: QuerySet[Row], order: str, last: Row | None) -> QuerySet[Row]:
    """The rows after `last`, by one column and then by key. Unlike an offset, it costs the same on
    every page, and rows that come or go shift nothing."""
    column, beyond = order.lstrip("-"), "lt" if order.startswith("-") else "gt"
    if last is not None:
        edge = getattr(last, column)
        past = Q(**{f"{column}__{beyond}": edge}) | Q(**{f"pk__{beyond}": last.pk})
        rows = rows.filter(past, **{f"{column}__{beyond}e": edge})
    return rows.order_by(order, order.replace(column, "pk"))
