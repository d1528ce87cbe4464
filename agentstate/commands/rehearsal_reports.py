"""A rehearsal's report as text, JSON and JUnit XML."""

from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree

import click
from django.conf import settings
from django.urls import reverse

from agentstate.accounts import scope
from agentstate.core import exact
from agentstate.runtime.models import RehearsedTurn
from agentstate.runtime.rehearsal.findings import Finding, Kind
from agentstate.runtime.rehearsal.reports import Report, findings_of

PRINTED = 10  # Of each kind that is not about actions. Those are all printed.
WIDTH = 300


def write(report: Report, json_file: IO[str] | None, junit_file: IO[str] | None) -> None:
    """The text goes to standard output, unless one of the files does."""
    is_taken = any(file and file.name == "<stdout>" for file in (json_file, junit_file))
    with scope.of_organisation(report.rehearsal.organisation_id):
        click.echo(as_text(report), err=is_taken)
        if json_file:
            json_file.write(as_json(report))
        if junit_file:
            junit_file.write(as_junit(report))


def as_text(report: Report) -> str:
    rehearsal, totals = report.rehearsal, report.totals
    lines = [f"\n{rehearsal.agent}, version {rehearsal.agent_version}: {report.verdict}"]
    if not report.is_complete:
        done = f"{report.chats['done']} of {report.chats['all']} chats"
        lines.append(f"It stopped after {done}. {rehearsal.detail} Run it again to go on.")
    for kind, count in report.kinds:
        lines.append(f"\n{kind.label}: {count}")
        turns = report.turns.filter(kinds__contains=[kind])
        most = count if Finding(kind).is_of_action else PRINTED
        for turn in turns[:most]:
            lines.append(f"  {_place(turn)}: “{_short(turn.comparison['asked'])}”")
            found = [finding for finding in findings_of(turn) if finding.kind == kind]
            lines += [
                f"    {line}" for finding in found for line in _told(finding, rehearsal.tries)
            ]
        lines += [f"  And {count - most} more."] if count > most else []
    if totals["measured"]:
        lines.append(f"\nIn the {totals['measured']:,} turns that both took to the end:")
        lines.append(
            "  Tokens: {recorded_tokens:,} recorded, {candidate_tokens:,} now".format(**totals)
        )
    if totals["recorded_cost"] is not None:
        lines.append(
            "  Cost: ${recorded_cost:,.4f} recorded, ${candidate_cost:,.4f} now".format(**totals)
        )
    cost = "" if rehearsal.cost is None else f" and ${rehearsal.cost:,.4f}"
    lines.append(f"\nNo tool ran. The rehearsal used {rehearsal.tokens:,} tokens{cost}.")
    lines.append(f"Side by side: {_address(report)}")
    return "\n".join(map(_printable, "\n".join(lines).split("\n")))


def as_json(report: Report) -> str:
    rehearsal, totals = report.rehearsal, report.totals
    document = {
        "agent": rehearsal.agent,
        "version": rehearsal.agent_version,
        "status": rehearsal.status,
        "detail": rehearsal.detail,
        "url": _address(report),
        "chats": report.chats["all"],
        "repeat": rehearsal.tries,
        "actions_differ": bool(totals["in_actions"]),
        "counts": {kind: totals[kind] for kind in Kind.values},
        "tokens": _usage(report, "tokens", rehearsal.tokens),
        "cost": _usage(report, "cost", rehearsal.cost),
        "turns": [
            {"chat": turn.chat.conversation_id, "branch": turn.branch, "position": turn.position}
            | turn.comparison
            for turn in report.turns
        ],
    }
    return f"{exact.dumps(document, default=str, indent=2)}\n"


def as_junit(report: Report) -> str:
    """One test case for each turn. A case fails if an action would differ, like the exit status."""
    rehearsal = report.rehearsal
    suite = ElementTree.Element("testsuite", name=f"rehearse {rehearsal.agent}")
    for turn in report.turns:
        case = ElementTree.SubElement(
            suite, "testcase", classname=rehearsal.agent, name=_place(turn)
        )
        if not (found := findings_of(turn)):
            continue
        gravest = Kind(found[0].kind)
        tag = "failure" if found[0].is_of_action else "error" if gravest == Kind.FAILURE else ""
        told = ElementTree.SubElement(
            case, tag or "system-out", {"message": gravest.label} if tag else {}
        )
        lines = (
            f"{finding.kind}: {line}"
            for finding in found
            for line in _told(finding, rehearsal.tries)
        )
        told.text = "\n".join(map(_printable, lines))
    if not report.is_complete:
        case = ElementTree.SubElement(suite, "testcase", classname=rehearsal.agent, name="finishes")
        ElementTree.SubElement(case, "error", message=_printable(rehearsal.detail))
    for name, path in [("tests", "*"), ("failures", "*/failure"), ("errors", "*/error")]:
        suite.set(name, str(len(suite.findall(path))))
    (suites := ElementTree.Element("testsuites")).append(suite)
    ElementTree.indent(suites)
    return f"{ElementTree.tostring(suites, 'unicode')}\n"


def _told(finding: Finding, tries: int) -> Iterator[str]:
    def side(value: Any) -> str:
        """One side of a difference.

        An action's arguments are never shortened: their end may differ.
        """
        said = f"{finding.tool} {exact.dumps(value)}" if finding.tool else value
        return said if finding.is_of_action else _short(said)

    if finding.recorded == finding.candidate and finding.tool:
        yield side(finding.candidate)
    elif finding.kind != Kind.FAILURE:
        yield from [] if finding.recorded is None else [f"recorded: {side(finding.recorded)}"]
        yield from [] if finding.candidate is None else [f"now:      {side(finding.candidate)}"]
    if finding.note:
        yield _short(finding.note)
    if tries > 1:
        verdict = (
            "noise, since the tries differ from one another" if finding.is_noise else "a change"
        )
        yield f"In {finding.tries} of {tries} tries: {verdict}."


def _place(turn: RehearsedTurn) -> str:
    branch = "" if turn.branch == 1 else f", branch {turn.branch}"
    return f"chat {turn.chat.conversation_id}{branch}, message {turn.position}"


def _address(report: Report) -> str:
    return f"{settings.AGENTSTATE_URL}{reverse('rehearsal', args=[report.rehearsal.pk])}"


def _usage(report: Report, name: str, spent: Any) -> dict[str, Any]:
    sides = {side: report.totals[f"{side}_{name}"] for side in ("recorded", "candidate")}
    return sides | {"spent": spent}


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= WIDTH else f"{line[:WIDTH]}…"


def _printable(line: str) -> str:
    """What a user or a model wrote must not steer a terminal, nor break the XML."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in line
    )
