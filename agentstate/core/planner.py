"""Planner hints, for the few queries whose number of rows PostgreSQL cannot estimate."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from agentstate.core import database
from agentstate.core.connections import each_statement_with, statement_settings

_SET = "SELECT set_config('enable_' || scan, %s, true) FROM unnest(%s::text[]) scan"


def fetch(rows: QuerySet, *, without: str) -> list[Any]:
    with ruling_out(without):
        return list(rows)


@contextmanager
def ruling_out(*scans: str) -> Iterator[None]:
    """Turn off kinds of scan, such as `seqscan`, for a block inside a scope."""
    if not connection.in_atomic_block:
        turned_off = {f"enable_{scan}": "off" for scan in scans}
        with each_statement_with({**statement_settings(), **turned_off}):
            yield
        return
    database.execute(_SET, ["off", [*scans]])
    yield
    database.execute(_SET, [None, [*scans]])  # The default. After an error, the rollback does it.
