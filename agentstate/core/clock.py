"""The database's clock. Leases and deadlines use no other, so machines need not agree."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import DateTimeField, Func

from agentstate.core import database


class Now(Func):
    function = "agentstate_now"
    output_field = DateTimeField()


def after(delay: timedelta) -> Any:
    return Now() + delay


def now() -> datetime:
    moment: datetime = database.fetch_value("SELECT agentstate_now()")
    return moment


def in_words(moment: datetime) -> str:
    """A time in UTC, for text whose reader's time zone is not known."""
    utc = moment.astimezone(UTC)
    return f"{utc.day} {utc:%B %Y at %H:%M} UTC"
