"""The database's clock. Leases and deadlines use no other, so machines need not agree."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import DateTimeField, Func

from agentstate.core import prepared


class Now(Func):
    function = "agentstate_now"
    output_field = DateTimeField()


def after(delay: timedelta) -> Any:
    return Now() + delay


def now() -> datetime:
    moment: datetime = prepared.rows("SELECT agentstate_now()")[0][0]
    return moment
