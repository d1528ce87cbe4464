import hashlib
import sys
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from uuid import UUID

import click
from django.db.models import Q

from agentstate.accounts import scope
from agentstate.commands import options
from agentstate.core import exact
from agentstate.core.refusals import Invalid, Refused, StartupError
from agentstate.server import startup

if TYPE_CHECKING:
    from agentstate.accounts.models import Organisation
    from agentstate.runtime.definitions.agents import Agent
    from agentstate.runtime.models import AgentVersion, Rehearsal

DIFFERS, UNFINISHED = 1, 2
_FILE = click.File("w", encoding="utf-8", atomic=True, lazy=False)


@click.command()
@click.argument("agent")
@options.agents
@click.option(
    "--last",
    type=click.IntRange(1, 10_000),
    default=100,
    show_default=True,
    help="How many of the latest chats.",
)
@click.option("--chat", "chat_ids", type=click.UUID, multiple=True, help="Only this chat.")
@click.option("--set", "set_name", metavar="NAME", help="Only the chats of this set.")
@click.option("--imported/--no-imported", default=True, help="Take imported chats too.")
@click.option("--repeat", type=click.IntRange(1, 20), default=1, help="Tries at each turn.")
@click.option(
    "--tokens",
    type=click.IntRange(1, 10**12),
    default=2_000_000,
    show_default=True,
    help="The budget.",
)
@click.option("--json", "json_file", type=_FILE, help="Write the report here as JSON.")
@click.option("--junit", "junit_file", type=_FILE, help="Write it here as JUnit XML.")
@options.org
def rehearse(
    agent: str,
    sources: tuple[str, ...],
    tokens: int,
    json_file: IO[str] | None,
    junit_file: IO[str] | None,
    org: str,
    **choices: Any,
) -> None:
    """Try a new version of AGENT on recorded chats. No tool runs.

    Exits with 1 if an action with effects would differ, and with 2 if it could not finish.
    """
    options.use_agents(sources)
    try:
        with startup.opened():
            from agentstate.commands import rehearsal_reports
            from agentstate.runtime.rehearsal import jobs
            from agentstate.runtime.rehearsal.reports import Report

            options.check_agents()
            organisation = options.organisation_named(org)
            candidate, version = _candidate(agent, organisation)
            try:
                rehearsal = _begin(candidate, version, organisation, tokens, choices)
            except jobs.NothingToRehearse:
                click.echo(f"{agent} has no recorded chat to rehearse on.", err=True)
                return
            _work_to_the_end(rehearsal, candidate)
            with scope.of_organisation(organisation.pk):
                report = Report(rehearsal)
                is_on_stdout = any(f and f.name == "<stdout>" for f in (json_file, junit_file))
                click.echo(rehearsal_reports.as_text(report), err=is_on_stdout)
                if json_file:
                    json_file.write(rehearsal_reports.as_json(report))
                if junit_file:
                    junit_file.write(rehearsal_reports.as_junit(report))
    except (Refused, StartupError) as error:
        click.echo(f"agentstate: {error}", err=True)
        sys.exit(UNFINISHED)
    if report.totals["in_actions"]:
        sys.exit(DIFFERS)
    if rehearsal.status != rehearsal.Status.COMPLETED:
        sys.exit(UNFINISHED)


def _candidate(name: str, organisation: "Organisation") -> "tuple[Agent, AgentVersion | None]":
    """The agent in the code, or else the latest version of one that was made in the browser."""
    from agentstate.runtime.definitions import registry
    from agentstate.runtime.models import AgentVersion

    if agent := registry.agents().get(name):
        return agent, None
    with scope.of_organisation(organisation.pk):
        version = AgentVersion.objects.filter(name=exact.clean(name)).order_by("number").last()
    if version is None:
        known = ", ".join(registry.agents()) or "none; name your file with --agents"
        raise Invalid(f"There is no agent called {name}. Agents: {known}.")
    return registry.from_version(version, organisation), version


def _begin(
    candidate: "Agent",
    version: "AgentVersion | None",
    organisation: "Organisation",
    tokens: int,
    choices: dict[str, Any],
) -> "Rehearsal":
    """Start a rehearsal, or take up the one that the same command left unfinished."""
    from agentstate.runtime.rehearsal import candidates, jobs

    candidates.check(candidate, organisation.pk)
    fingerprint = _fingerprint(candidate, organisation, choices)
    if (earlier := jobs.interrupted(organisation.pk, fingerprint)) and _is_abandoned(earlier):
        click.echo("Going on where the same command stopped.", err=True)
        jobs.resume(earlier, token_budget=tokens, by=None)
        return earlier
    return jobs.start(
        candidate,
        _chats(candidate.name, organisation, **choices),
        organisation_id=organisation.pk,
        by=None,
        last=choices["last"],
        tries=choices["repeat"],
        token_budget=tokens,
        version=version,
        fingerprint=fingerprint,
    )


def _chats(
    agent: str,
    organisation: "Organisation",
    chat_ids: tuple[UUID, ...],
    set_name: str | None,
    imported: bool,
    **others: Any,
) -> Q:
    from agentstate.runtime.rehearsal import chats

    with scope.of_organisation(organisation.pk):
        named = Q(pk__in=[chats.named(organisation.pk, one).pk for one in chat_ids])
        if set_name is not None:
            sets = chats.sets(organisation.pk)
            if not (chat_set := sets.filter(name=exact.clean(set_name)).first()):
                known = ", ".join(map(str, sets)) or "none"
                raise Invalid(f"There is no set called {set_name}. Sets: {known}.")
            named |= chats.in_set(chat_set.pk)
    is_named = chat_ids or set_name is not None
    return named if is_named else chats.with_agent(agent, imported=imported)


def _fingerprint(candidate: "Agent", organisation: "Organisation", choices: dict[str, Any]) -> str:
    """Of all that must be the same for two runs of the command to be one rehearsal."""
    from agentstate.accounts import model_connections
    from agentstate.runtime.definitions import sources

    agents = [
        [
            one.name,
            one.version,
            str(one.chosen_model),
            isinstance(one.instructions, str) and one.instructions,
        ]
        for one in candidate.with_sub_agents()
    ]
    model = str(model_connections.default_for(organisation.pk))
    digest = hashlib.sha256(
        exact.dumps([agents, model, choices], default=str, sort_keys=True).encode()
    )
    for file in sorted(sources.files()):
        digest.update(Path(file).read_bytes())
    return digest.hexdigest()


def _is_abandoned(rehearsal: "Rehearsal") -> bool:
    """Wait for its lease to run out. If the lease is renewed, another command is at work on it."""
    from agentstate.core import clock

    if rehearsal.due_at is None:
        return True
    held_until = rehearsal.due_at
    time.sleep(max(0, (held_until - clock.now()).total_seconds()))
    _refresh(rehearsal)
    return rehearsal.due_at == held_until


def _work_to_the_end(rehearsal: "Rehearsal", candidate: "Agent") -> None:
    from agentstate.runtime.rehearsal import work

    with click.progressbar(
        length=rehearsal.chat_count, label="Rehearsing chats", show_pos=True, file=sys.stderr
    ) as bar:
        printed_at = time.monotonic()

        def show_progress() -> None:
            nonlocal printed_at
            with scope.of_organisation(rehearsal.organisation_id):
                done = rehearsal.chat_count - rehearsal.chats.filter(is_done=False).count()
            bar.update(done - bar.pos)
            if not sys.stderr.isatty() and time.monotonic() - printed_at > 5:  # A log has no bar.
                click.echo(f"{done} of {rehearsal.chat_count} chats", err=True)
                printed_at = time.monotonic()

        while not rehearsal.has_ended:
            work.advance(rehearsal.pk, candidate, show_progress)
            _refresh(rehearsal)
            time.sleep(0 if rehearsal.has_ended else 0.2)
        show_progress()


def _refresh(rehearsal: "Rehearsal") -> None:
    with scope.of_organisation(rehearsal.organisation_id):
        try:
            rehearsal.refresh_from_db()
        except rehearsal.DoesNotExist:
            raise Invalid("An admin has deleted this rehearsal.") from None
