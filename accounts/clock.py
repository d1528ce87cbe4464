"""The database's clock. Leases and deadlines use no other, so machines need not agree."""

from datetime import datetime, timedelta
from typing import Any

from django.db import connection
from django.db.models import DateTimeField, Func


class Now(Func):
    function = "agentstate_now"
    output_field = DateTimeField()


def after(delay: timedelta) -> Any:
    return Now() + delay


def now() -> datetime:
    with connection.cursor() as cursor:
        cursor.execute("SELECT agentstate_now()")
        moment: datetime = cursor.fetchone()[0]
    return moment
