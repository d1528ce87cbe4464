"""Planner hints, for the few queries whose number of rows PostgreSQL cannot estimate."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db.models import QuerySet

from agentstate.core import prepared

_SWITCH = "SELECT set_config('enable_' || scan, $2, true) FROM unnest($1::text[]) scan"


def fetch(rows: QuerySet, *, without: str) -> list[Any]:
    with ruling_out(without):
        return list(rows)


@contextmanager
def ruling_out(*scans: str) -> Iterator[None]:
    prepared.rows(_SWITCH, [*scans], "off")
    yield
    prepared.rows(_SWITCH, [*scans], None)  # Back to the default.
