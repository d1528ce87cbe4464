"""Planner hints, for the few queries whose number of rows PostgreSQL cannot estimate."""

from contextlib import AbstractContextManager
from typing import Any

from django.db import connections
from django.db.models import QuerySet


def fetch(rows: QuerySet, *, without: str) -> list[Any]:
    with ruling_out(without):
        return list(rows)


def ruling_out(*scans: str) -> AbstractContextManager[None]:
    database: Any = connections["default"]
    return database.set_local({f"enable_{scan}": "off" for scan in scans})  # type: ignore[no-any-return]
