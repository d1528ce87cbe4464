"""What is kept of a rehearsed turn: the record and the candidate side by side, with masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from agentstate.conversations.masks import Masks
from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Checkpoint
from agentstate.runtime.models import RehearsedTurn
from agentstate.runtime.rehearsal import findings
from agentstate.runtime.rehearsal.findings import Finding
from agentstate.runtime.rehearsal.matching import Asked, in_words
from agentstate.runtime.rehearsal.recordings import RecordedCall, RecordedTurn
from agentstate.runtime.rehearsal.stage import Stage

EXCERPT = 2000  # Characters of the user's message, and of a result. The chat has all of them.

_IN_A_STEP = ["text", "arguments", "result"]
_IN_A_FINDING = ["recorded", "candidate", "note"]

Step = dict[str, Any]  # A `text`, or a call.


@dataclass(frozen=True)
class Try:
    stage: Stage
    findings: list[Finding]
    cost: Decimal | None


def compared(turn: RecordedTurn, tries: Sequence[Try], masks: Masks) -> RehearsedTurn:
    """Build the unsaved row that compares a recorded turn with the candidate's tries."""
    found = findings.merged([attempt.findings for attempt in tries])
    # Beside the record stands the try that strayed furthest from it.
    shown = min(tries, key=lambda attempt: findings.rank(each.kind for each in attempt.findings))
    comparison = {
        "agent": shown.stage.agent.name,
        "asked": _excerpt(turn.asked, masks),
        "recorded_version": turn.agent_version,
        "recorded": [step for reply in turn.replies for step in _recorded(*reply, masks)],
        "candidate": [step for reply in shown.stage.replies for step in _played(*reply, masks)],
        "has_answered": shown.stage.has_answered,
        "findings": [_masked(vars(finding), masks, *_IN_A_FINDING) for finding in found],
    }
    kinds = list(dict.fromkeys(finding.kind for finding in found))
    return RehearsedTurn(
        organisation_id=turn.branch.organisation_id,
        branch=turn.branch.number,
        position=turn.positions.start,
        kinds=kinds,
        rank=findings.rank(kinds),
        comparison=comparison,
        **_usage(turn, tries),
    )


def masked_again(comparison: dict[str, Any], masks: Masks) -> dict[str, Any]:
    """Mask a stored comparison again, after more of the chat's values were marked sensitive."""
    parts = {"recorded": _IN_A_STEP, "candidate": _IN_A_STEP, "findings": _IN_A_FINDING}
    lists = {
        name: [_masked(side, masks, *said) for side in comparison[name]]
        for name, said in parts.items()
    }
    return comparison | lists | {"asked": masks.mask_text(comparison["asked"])}


def _masked(fields: dict[str, Any], masks: Masks, *said: str) -> dict[str, Any]:
    """Mask only the fields named in `said`.

    Our own labels may happen to equal a sensitive value.
    """
    return fields | {
        name: masks.mask_text(value) if isinstance(value, str) else masks.mask(value)
        for name, value in fields.items()
        if name in said
    }


def _recorded(reply: Message, calls: list[RecordedCall], masks: Masks) -> list[Step]:
    steps = [
        _call(call.call, call.result, masks)
        | {"outcome": call.outcome, "approval": call.approval and in_words(call.approval)}
        for call in calls
    ]
    return [*_words(reply, masks), *steps]


def _played(reply: Message, calls: list[Asked], masks: Masks) -> list[Step]:
    return [*_words(reply, masks), *(_asked(call, masks) for call in calls)]


def _asked(asked: Asked, masks: Masks) -> Step:
    step = _call(asked.call, asked.result, masks)
    if asked.refusal and not asked.result:
        step["result"] = masks.mask_text(asked.refusal.content)
    return step | {
        "outcome": asked.match.outcome if asked.match and asked.result else "",
        "approval": asked.approval and in_words(asked.approval),
        "finding": asked.finding and asked.finding.kind,
    }


def _words(reply: Message, masks: Masks) -> list[Step]:
    return [{"text": masks.mask_text(reply.content)}] if reply.content else []


def _call(call: Call, result: Checkpoint | None, masks: Masks) -> Step:
    return {
        "tool": call.tool,
        "arguments": masks.mask(call.data),
        "result": result and _excerpt(result.message, masks),
    }


def _excerpt(message: Message, masks: Masks) -> str:
    text = masks.mask_text(message.content or "") or " ".join(f.name for f in message.attachments)
    return text if len(text) <= EXCERPT else f"{text[:EXCERPT]}…"


def _usage(turn: RecordedTurn, tries: Sequence[Try]) -> dict[str, Any]:
    whole = [
        attempt for attempt in tries if attempt.stage.has_answered and attempt.stage.run.tokens
    ]
    if not (whole and turn.is_whole and turn.tokens):
        return {}
    usage: dict[str, Any] = {
        "recorded_tokens": turn.tokens,
        "candidate_tokens": sum(attempt.stage.run.tokens for attempt in whole) // len(whole),
    }
    costs = [attempt.cost for attempt in whole if attempt.cost is not None]
    if costs and turn.run and turn.run.cost is not None:
        usage |= {"recorded_cost": turn.run.cost, "candidate_cost": sum(costs) / len(costs)}
    return usage
