"""The database's clock. Leases and deadlines use no other, so machines need not agree."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import DateTimeField, Func
from django.template.defaultfilters import pluralize
from django.utils.text import get_text_list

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


def period_in_words(period: timedelta) -> str:
    """A period to the second, such as "1 day and 12 hours"."""
    hours, seconds = divmod(max(1, round(period.total_seconds())), 3600)
    counts = {
        "day": hours // 24,
        "hour": hours % 24,
        "minute": seconds // 60,
        "second": seconds % 60,
    }
    parts = [f"{count:,} {unit}{pluralize(count)}" for unit, count in counts.items() if count]
    return str(get_text_list([*parts], "and"))
