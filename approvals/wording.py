"""Notifications as people read them, in an email or in Slack."""

import html
import textwrap
from typing import Any

from agentstate.approvals.models import ApprovalRequest, Notification, Topic
from agentstate.core import clock, exact
from agentstate.core.exact import Json

MAX_ARGUMENTS = 20
MAX_LINE = 300
MAX_WORDS = 2000

_TO_ALL: dict[str, str] = {
    Topic.NO_REVIEWERS: "A request for {tool}{in_queue} has too few reviewers",
    Topic.UNKNOWN_OUTCOME: "It is not known whether {tool} took effect",
    Topic.NOT_UNDONE: "{tool} could not be undone",
    Topic.COMPLETED: "{agent} has finished",
    Topic.FAILED: "{agent} has failed",
    Topic.NEEDS_ATTENTION: "{agent} needs attention",
    Topic.QUESTION: "{agent} has a question",
}
EMAILS: dict[str, str] = {
    "approval.requested": "{tool} is waiting for your decision",
    "approval.escalated": "{tool} was escalated and is waiting for your decision",
    "approval.edited": "{tool} was edited and is waiting for your decision",
    "approval.rerouted": "{tool} has gone to the admins, and is waiting for your decision",
    "approval.passed": "{tool} was passed on to you, and is waiting for your decision",
    "approval.assigned": "{tool} was reassigned, and is waiting for your decision",
    "deputy.named": "{user} has named you as their deputy",
    "standing.suspended": "Your standing approval of {tool} was suspended by an objection",
    "approval.kept": "{tool} is still waiting for you, though its user has edited their message",
    "approval.approved": "Your request for {tool} was approved",
    "approval.rejected": "Your request for {tool} was rejected",
    "approval.expired": "Your request for {tool} expired",
    "approval.undone": "{tool} has been undone",
    **_TO_ALL,
}
_IN_SLACK: dict[str, str] = {
    "approval.requested": "{tool} is waiting for a reviewer in {queue}",
    "approval.escalated": "{tool} was escalated to {queue}",
    "approval.edited": "{tool} was edited and is waiting for a reviewer in {queue}",
    "approval.kept": "{tool} is still waiting, though its user has edited their message",
    "approval.approved": "{tool} was approved",
    "approval.rejected": "{tool} was rejected",
    "approval.expired": "{tool} expired",
    **_TO_ALL,
}


def what_is_asked(request: ApprovalRequest) -> str:
    """A request's masked arguments and its reason, one to a line."""
    arguments = [*request.arguments.items()]
    lines = [_line(f"{name}: {as_text(value)}") for name, value in arguments[:MAX_ARGUMENTS]]
    if more := arguments[MAX_ARGUMENTS:]:
        lines.append(f"And {len(more)} more.")
    if request.reason:
        lines += ["", _line(f"Reason: {request.reason}")]
    return "\n".join([*lines, *(["", expiry(request)] if request.undo_after else [])])


def expiry(request: ApprovalRequest) -> str:
    """When an action that expires will be undone. Blank for any other."""
    if not request.undo_after:
        return ""
    period = clock.period_in_words(request.undo_after)
    sentence = f"It is undone by {request.undo_tool} {period} after it runs"
    if request.is_pending:
        due_at = clock.now() + request.undo_after
        return f"{sentence}: on {clock.in_words(due_at)}, if it is approved now."
    return f"{sentence}."


def for_email(notification: Notification) -> tuple[str, str]:
    """An email's subject and body. Text from others is quoted, so that it cannot pass for ours."""
    data = notification.payload["data"]
    subject = _line(_filled(EMAILS[notification.payload["type"]], data))
    who = f"Requested for: {data['requester']}" if "requester" in data else f"For: {data['user']}"
    quoted = textwrap.indent(_words(notification), "> ", lambda line: True)
    return subject, "\n\n".join(filter(None, [f"{subject}.", who, quoted, data["url"]])) + "\n"


def is_for_slack(payload: Json) -> bool:
    """True for the event types that go to Slack. Only a queue's requests do."""
    data = payload["data"]
    return bool(payload["type"] in _IN_SLACK and data.get("queue", True) and not data.get("by"))


def for_slack(notification: Notification) -> Json:
    data = notification.payload["data"]
    sentence = _filled(_IN_SLACK.get(notification.payload["type"], "{tool} has changed"), data)
    who = data.get("requester") or data["user"]
    words = _words(notification)
    lines = [
        _escaped(_line(f"{sentence}, for {who}.")),
        words and f"```{_escaped(words)}```",  # Slack formats and links nothing in there.
        f"<{data['url']}|Open {'the request' if 'requester' in data else 'it'}>",
    ]
    return {"text": "\n".join(filter(None, lines)), "unfurl_links": False, "unfurl_media": False}


def _filled(sentence: str, data: Json) -> str:
    return sentence.format(**data, in_queue=f" in {data['queue']}" if data.get("queue") else "")


def _escaped(text: str) -> str:
    """Slack's three entities. It has no escape for a backtick, so a look-alike stands in."""
    return html.escape(text, quote=False).replace("`", "\N{MODIFIER LETTER GRAVE ACCENT}")


def _words(notification: Notification) -> str:
    return str(exact.clean(_cut(notification.words or "", MAX_WORDS)))


def _line(text: str) -> str:
    printable = (
        character if character.isprintable() else " " for character in text[: 2 * MAX_LINE]
    )
    return _cut(" ".join("".join(printable).split()), MAX_LINE)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else exact.dumps(value)
