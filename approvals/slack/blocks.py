"""A request as Slack shows it. Others' words go only into plain text, which can mention nobody."""

import json

from agentstate.approvals import lifecycle, wording
from agentstate.approvals.evidence import wording as evidence_wording
from agentstate.approvals.evidence.sources import Evidence
from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations.masks import masks_in
from agentstate.core import clock, exact
from agentstate.core.exact import Json

MAX_TEXT = 2900  # Slack takes 3,000 characters in a section.
MAX_REASON = 500
MAX_COMMENT = 3000  # The most that Slack's text field takes.
REASON_FIELD = "reason"
# Letters that a screen shows as nothing.
_BLANK_LETTERS = {*"\u034f\u115f\u1160\u2800\u3164\uffa0"}


def message(request: ApprovalRequest, evidence: Evidence) -> Json:
    blocks = [*_description(request, evidence), _note(_standing(request))]
    target = f"{request.pk}:{request.revision}"
    buttons = []
    if request.is_pending and not why_not_approved_here(request):
        buttons.append(_button("Approve", "approve", value=target, style="primary"))
    if request.is_pending:
        buttons.append(_button("Reject", "reject", value=target, style="danger"))
    buttons.append(_button("Open", "open", url=request.link))
    # `text` is for the notification. Slack reads it as Markdown, so it has only our own words.
    text = (
        "A request is waiting for a decision."
        if request.is_pending
        else f"A request was {request.status}."
    )
    return {"text": text, "blocks": [*blocks, {"type": "actions", "elements": buttons}]}


def moved_away() -> Json:
    text = "This request is no longer here to decide."
    return {"text": text, "blocks": [_section(text)]}


def dialogue(
    request: ApprovalRequest, evidence: Evidence, decision: str, warnings: list[str]
) -> Json:
    reason = {
        "type": "input",
        "block_id": REASON_FIELD,
        "optional": decision == "approve",
        "label": _plain("Why, in words that the user can read"),
        "element": {
            "type": "plain_text_input",
            "action_id": REASON_FIELD,
            "multiline": True,
            "max_length": MAX_COMMENT,
        },
    }
    return {
        "type": "modal",
        "callback_id": decision,
        "private_metadata": f"{request.pk}:{request.revision}",
        "title": _plain(f"{decision.capitalize()} this?"),
        "submit": _plain(decision.capitalize()),
        "close": _plain("Cancel"),
        "blocks": [*_description(request, evidence), *map(_warning, warnings), reason],
    }


def notice(sentence: str) -> Json:
    title, close = _plain("Nothing was decided"), _plain("Close")
    return {"type": "modal", "title": title, "close": close, "blocks": [_section(sentence)]}


def why_not_approved_here(request: ApprovalRequest) -> str | None:
    """Nobody approves what they have not been shown whole."""
    if masks_in(request.arguments):
        return "It has a sensitive value, which is not sent to Slack. Open it to approve it."
    if len(_arguments(request)) > MAX_TEXT:
        return "It is too long to show here. Open it to approve it."
    return None


def _description(request: ApprovalRequest, evidence: Evidence) -> list[Json]:
    blocks = [_section(f"{request.tool} for {request.requester}")]
    if arguments := _arguments(request):
        blocks.append(_section(arguments))
    if expiry := wording.expiry(request):
        blocks.append(_section(expiry))
    if reason := " ".join(request.reason.split()):
        whose = "The agent\u2019s reason" if request.agent else "Reason"
        blocks.append(_note(f"{whose}: {_cut(reason, MAX_REASON)}"))
    return blocks + [_warning(sentence) for _, sentence in evidence_wording.warnings(evidence)]


def _arguments(request: ApprovalRequest) -> str:
    return "\n".join(
        f"{_visible(name)}: {_visible(value)}" for name, value in request.arguments.items()
    )


def _visible(value: object) -> str:
    """One line. A line break or a hidden character is escaped, so that it can forge nothing."""
    text = value if isinstance(value, str) else exact.dumps(value, separators=(", ", ": "))
    is_plain = text.isprintable() and not _BLANK_LETTERS.intersection(text)
    return text if is_plain and text else json.dumps(value)


def _standing(request: ApprovalRequest) -> str:
    if not request.is_pending:
        decision = lifecycle.decision_of(request)
        by = f" by {decision.actor}" if decision.actor else ""
        principal = f" for {decision.on_behalf_of}" if decision.on_behalf_of else ""
        undone = " It has been undone since." if request.undone_at else ""
        return f"{decision.kind.capitalize()}{by}{principal}.{undone}"
    votes = (
        f"{len(request.voters)} of {request.reviewers} approvals." if request.reviewers > 1 else ""
    )
    edited = "It has changed since it was first asked." if request.revision > 1 else ""
    due = f"Due {clock.in_words(request.due_at)}."
    return " ".join(filter(None, [due, votes, edited, why_not_approved_here(request)]))


def _section(text: str) -> Json:
    return {"type": "section", "text": _plain(text)}


def _warning(text: str) -> Json:
    return _section(f"\N{WARNING SIGN} {text}")


def _note(text: str) -> Json:
    return {"type": "context", "elements": [_plain(text)]}


def _button(label: str, action_id: str, **more: str) -> Json:
    return {"type": "button", "text": _plain(label), "action_id": action_id, **more}


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": exact.clean(_cut(text, MAX_TEXT)), "emoji": False}


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"
