"""What a reviewer is told of a value's source. It claims only that the value was found there."""

from agentstate.approvals.evidence.sources import Evidence
from agentstate.approvals.evidence.texts import Origin

LISTED = 3
WHERE = {
    Origin.REVIEWER: "Set by a reviewer",
    Origin.USER: "Found in a user\u2019s words",
    Origin.TOOL: "Found in a tool\u2019s result",
    Origin.DOCUMENT: "Found only in one of the organisation\u2019s documents",
    Origin.PAYLOAD: "Found only in a payload from outside",
    Origin.FILE: "Found only in a file",
    Origin.NOWHERE: "Not found in the conversation",
}


def warnings(evidence: Evidence) -> list[tuple[str, str]]:
    """For each origin that stands out: its name, and a sentence that lists its arguments."""
    return [
        (origin, f"{WHERE[Origin(origin)]}: {_listed(arguments)}")
        for origin, arguments in evidence.warnings.items()
    ]


def _listed(arguments: list[str]) -> str:
    more = f" and {len(arguments) - LISTED} more" if arguments[LISTED:] else ""
    return ", ".join(argument[:60] for argument in arguments[:LISTED]) + more
