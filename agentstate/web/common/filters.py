"""Template filters and tags, available in every template."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django import template
from django.template.defaultfilters import stringfilter
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.html import format_html
from django.utils.safestring import SafeString

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import conditions, deciders, inbox
from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations import search
from agentstate.conversations.models import Conversation, Retention
from agentstate.conversations.states import difference
from agentstate.core import clock, exact
from agentstate.core.searching import TextQuery
from agentstate.runtime.models.undos import OUTSTANDING
from agentstate.runtime.triggers import schedules
from agentstate.web.common import text
from agentstate.web.common.transcript import MAX_RESULT, Entry

register = template.Library()
for name in ("markdown", "marked", "no_markup", "revealed", "label", "fields", "one_line"):
    register.filter(getattr(text, name))
register.filter(text.with_sources)
register.filter(stringfilter(text.excerpt))
register.filter(exact.parsed)
register.filter(schedules.when_in_words)
register.filter(clock.period_in_words)
register.filter("conditions_in_words", conditions.in_words)
register.filter("deciders_in_words", deciders.in_words)

_SECONDS_IN = {"year": 31_557_600, "month": 2_629_800, "day": 86400, "hour": 3600, "minute": 60}
_ICONS = {
    "approvals": "M4 13l2-8h12l2 8v6H4zM4 13h5l1 2h4l1-2h5",
    "audit": "M6 3h12v18H6zM9 8h6M9 12h6M9 16h4",
    "branch": "M7 4v16M7 15c0-5 10-2 10-8V4M14 7l3-3 3 3",
    "check": "M5 13l4 4L19 7",
    "chevron": "M9 6l6 6-6 6",
    "clock": "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M12 7v5l3 2",
    "close": "M6 6l12 12M18 6L6 18",
    "down": "M12 5v14M6 13l6 6 6-6",
    "down-thumb": "M7 14V4H3v10h4l4 7c2 0 3-1 2-6h6q2 0 2-2l-2-7q0-2-2-2H7",
    "file": "M7 3h7l4 4v14H7zM14 3v4h4",
    "memory": "M6 3h12v18l-6-4-6 4z",
    "menu": "M4 7h16M4 12h16M4 17h16",
    "more": "M5 12h.5M12 12h.5M19 12h.5",
    "new": "M12 5v14M5 12h14",
    "overview": "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM13 13h7v7h-7z",
    "rehearsal": "M9 3h6M10 3v6L5 19q0 2 2 2h10q2 0 2-2L14 9V3M7.5 15h9",
    "runs": "M3 12h4l3-7 4 14 3-7h4",
    "search": "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
    "send": "M12 19V5M6 11l6-6 6 6",
    "settings": "M4 7h9M17 7h3M4 17h3M11 17h9M13 5h4v4h-4zM7 15h4v4H7z",
    "stop": "M7 7h10v10H7z",
    "toolbox": "M3 8h18v11H3zM9 8V5h6v3M3 13h18M12 12v3",
    "undo": "M9 5L4 10l5 5M4 10h10a5 5 0 0 1 0 10h-3",
    "unread": "M3 6h18v12H3zM3 7l9 6 9-6",
    "up-thumb": "M7 10v10H3V10h4l4-7c2 0 3 1 2 6h6q2 0 2 2l-2 7q0 2-2 2H7",
    "usage": "M5 20v-7M12 20V4M19 20V9",
    "warning": "M12 4l9 16H3zM12 10v4M12 17v.01",
}


@register.simple_tag
def icon(name: str) -> SafeString:
    svg = '<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d="{}"/></svg>'
    return format_html(svg, _ICONS[name])


@register.filter
def raw_json(value: Any) -> SafeString:
    return text.revealed(
        exact.dumps(value, indent=None if text.is_crowded(value) else 2, default=str)
    )


@register.filter
def action_name(action: str) -> str:
    return text.label(action.replace(".", " "))


@register.filter
def arguments_for(request: ApprovalRequest, viewer: Member) -> Any:
    return inbox.as_shown_to(viewer, request, request.arguments)


@register.filter
def holder_names(ids: dict[str, list[int]] | None) -> list[str]:
    return deciders.names(**ids or {})


@register.filter
def pairs(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """For a mapping whose keys are not ours. In a template, a key `items` would hide the method."""
    return [*mapping.items()]


@register.filter
def found_past_the_cut(entry: Entry, searched: TextQuery) -> list[tuple[str, bool]]:
    """An excerpt around the first match in the part of a long result that the chat cuts off."""
    pieces = search.excerpt((entry.checkpoint.message.content or "")[MAX_RESULT:], searched)
    return pieces if any(is_found for _, is_found in pieces) else []


@register.filter
def changes_in(edit: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    return difference(edit.get("before", {}), edit.get("after", {}))


@register.filter
def span(length: timedelta) -> str:
    """A duration in its nearest whole unit. Django's `timeuntil` would call a week "6 days"."""
    seconds = abs(length.total_seconds())
    unit = next((unit for unit, size in _SECONDS_IN.items() if seconds >= size * 0.99), "second")
    count = max(1, round(seconds / _SECONDS_IN.get(unit, 1)))
    return f"{count} {unit}{'' if count == 1 else 's'}"


@register.filter
def milliseconds(value: float) -> str:
    return f"{value:.0f} ms" if value < 1000 else f"{value / 1000:.1f} s"


@register.filter
def duration(length: timedelta) -> str:
    seconds = length.total_seconds()
    return milliseconds(seconds * 1000) if seconds < 100 else span(length)


@register.filter
def dollars(amount: Decimal | None) -> str:
    """To the cent, or to a hundredth of one if it is under ten cents."""
    if amount is None:
        return "Not known"
    return f"${amount:,.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


@register.filter
def relative(moment: datetime) -> SafeString:
    distance = moment - timezone.now()
    if distance > timedelta(0):
        return _time(moment, f"in {span(distance)}")
    return _time(
        moment, "just now" if distance > -timedelta(minutes=1) else f"{span(distance)} ago"
    )


@register.filter
def from_now(period: timedelta) -> datetime:
    return timezone.now() + period


@register.filter
def date_and_time(moment: datetime) -> SafeString:
    """With the year, unless it is this one."""
    local = timezone.localtime(moment)
    year = "" if local.year == timezone.localdate().year else " Y"
    return _time(moment, f"{date_format(local, f'j F{year}')} at {local:%H:%M}")


@register.filter
def day(moment: datetime | None) -> str:
    """ "Today", "Yesterday", a weekday or a date, in the viewer's time zone."""
    if not moment:
        return ""
    date, today = timezone.localdate(moment), timezone.localdate()
    if (ago := (today - date).days) < 2:
        return "Yesterday" if ago == 1 else "Today"
    return date_format(date, "l" if ago < 7 else "j F" if date.year == today.year else "j F Y")


@register.filter
def time_of_day(moment: datetime) -> SafeString:
    return _time(moment, f"{day(moment)}, {timezone.localtime(moment):%H:%M}")


@register.filter
def minute(moment: datetime) -> SafeString:
    return _time(moment, date_format(timezone.localtime(moment), "D j M, H:i"))


@register.filter
def absolute(moment: datetime) -> SafeString:
    return _time(moment, f"{timezone.localtime(moment):%d %b %Y, %H:%M:%S}")


def _time(moment: datetime, words: str) -> SafeString:
    full = f"{timezone.localtime(moment):%d %B %Y, %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), full, words)


@register.filter
def record_notice(organisation_id: int) -> str:
    with scope.of_organisation(organisation_id, atomic=False):
        return Retention.of(organisation_id).notice


@register.filter
def deletion_notice(conversation: Conversation) -> str:
    """What outlasts the chat, and what goes with it that its owner might not think of."""
    notice = record_notice(conversation.organisation_id)
    if conversation.undos.filter(OUTSTANDING).exists():
        return f"Actions that are due to be undone will still be, and no other can be. {notice}"
    return notice
