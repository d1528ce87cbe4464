"""When a cron expression is due. Across a change of clocks it does as Debian's cron does."""

import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache

from cronsim import CronSim, CronSimError

from agentstate.core.refusals import Invalid

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
EXAMPLE = "It has five fields, such as 30 9 * * MON-FRI: minute, hour, day, month and weekday."


def times(cron: str, timezone: str, after: datetime) -> Iterator[datetime]:
    """The times at which the expression is due after `after`, in UTC and strictly increasing."""
    for local in _parsed(cron, after.astimezone(zone(timezone))):
        # In an hour that comes twice, cronsim gives a time's first coming, which may be past. In
        # one that is skipped, it may give the same moment for several times.
        if (moment := local.astimezone(UTC)) > after:
            yield (after := moment)


def zone(timezone: str) -> zoneinfo.ZoneInfo:
    if timezone not in zones():
        raise Invalid("Name a time zone, such as Europe/Zurich or UTC.", field="timezone")
    return zoneinfo.ZoneInfo(timezone)


def next_time(cron: str, timezone: str, after: datetime) -> datetime:
    if moment := next(times(cron, timezone, after), None):
        return moment
    raise Invalid("That cron expression is never due.", field="cron")


def in_words(cron: str) -> str:
    return _parsed(cron, datetime.now(UTC)).explain()


@cache
def zones() -> list[str]:
    return sorted(zoneinfo.available_timezones() - {"localtime"})


def _parsed(cron: str, start: datetime) -> CronSim:
    expression = NICKNAMES.get(cron.lower(), cron)
    if len(expression.split()) != 5:
        raise Invalid(f"That is not a cron expression. {EXAMPLE}", field="cron")
    try:
        return CronSim(expression, start)
    except CronSimError as error:
        raise Invalid(f"{error}. {EXAMPLE}", field="cron") from error
