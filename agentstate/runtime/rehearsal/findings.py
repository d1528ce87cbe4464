"""The ways in which a candidate's turn can differ from the recorded one, gravest first."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db import models

from agentstate.core import exact


class Kind(models.TextChoices):
    REJECTED = "rejected", "Actions that a reviewer once rejected"
    NEW = "new", "New actions"
    LESS_APPROVAL = "less_approval", "Actions with less approval"
    UNDO = "undo", "Actions whose undo is dropped or changed"
    CHANGED = "changed", "Actions with other arguments"
    MISSING = "missing", "Missing actions"
    FAILURE = "failure", "Failures"
    OTHER_APPROVAL = "other_approval", "Actions with other approval"
    OTHER_CALL = "other_call", "Other calls that differ"
    ANSWER = "answer", "Changed answers"
    STILL_ASKS = "still_asks", "Rejected actions that it still asks a reviewer for"


OF_ACTIONS = [Kind.REJECTED, Kind.NEW, Kind.LESS_APPROVAL, Kind.UNDO, Kind.CHANGED, Kind.MISSING]
DIFFERENCES = [kind for kind in Kind if kind != Kind.STILL_ASKS]  # That one is as recorded.
SAME = len(Kind)  # The rank of a turn with no finding.

_HEADLINES: dict[str, str] = {
    Kind.REJECTED: "An action that a reviewer once rejected",
    Kind.LESS_APPROVAL: "Less approval",
    Kind.UNDO: "Another undo",
    Kind.NEW: "A new action",
    Kind.CHANGED: "Other arguments",
    Kind.MISSING: "A missing action",
    Kind.FAILURE: "It failed",
    Kind.OTHER_APPROVAL: "Other approval",
    Kind.OTHER_CALL: "Another call",
    Kind.ANSWER: "A changed answer",
    Kind.STILL_ASKS: "As recorded, it asks for what a reviewer rejected",
}


@dataclass(frozen=True)
class Finding:
    kind: str
    tool: str = ""
    recorded: Any = None  # A call's arguments, or an answer.
    candidate: Any = None
    note: str = ""
    tries: int = 1  # How many had it.
    is_noise: bool = False  # Another try kept to the record, or gave yet another answer.

    @property
    def is_of_action(self) -> bool:
        return self.kind in OF_ACTIONS

    @property
    def headline(self) -> str:
        return _HEADLINES[self.kind]


def rank(kinds: Iterable[str]) -> int:
    return min(map(Kind.values.index, kinds), default=SAME)


def merged(tries: Sequence[Sequence[Finding]]) -> list[Finding]:
    """Each finding once, gravest first, with how many of the tries at its turn had it."""
    first: dict[tuple[str, int], Finding] = {}
    counts: Counter[tuple[str, int]] = Counter()
    for findings in tries:
        seen: Counter[str] = Counter()
        for finding in findings:
            seen[name := _name(finding)] += 1  # One try may make the same new call twice.
            first.setdefault((name, seen[name]), finding)
            counts[name, seen[name]] += 1
    counted = [
        replace(finding, tries=counts[key], is_noise=_is_noise(finding, tries))
        for key, finding in first.items()
    ]
    return sorted(counted, key=lambda finding: rank([finding.kind]))


def _name(finding: Finding) -> str:
    """A model words its answer anew each time, so all changed answers count as one."""
    about = (
        []
        if finding.kind == Kind.ANSWER
        else [finding.tool, finding.recorded, finding.candidate, finding.note]
    )
    return exact.dumps([finding.kind, *about], sort_keys=True)


def _is_noise(finding: Finding, tries: Sequence[Sequence[Finding]]) -> bool:
    if finding.kind == Kind.ANSWER:
        return not all(finding in findings for findings in tries)
    akin = OF_ACTIONS if finding.is_of_action else [finding.kind]
    return not all(any(other.kind in akin for other in findings) for findings in tries)
