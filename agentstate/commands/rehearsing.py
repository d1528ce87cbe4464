"""The work of `agentstate rehearse`. It runs here, because no worker has the candidate's code."""

import gc
import hashlib
import sys
import threading
import time
from dataclasses import dataclass
from uuid import UUID

import click
from django.db.models import Q

from agentstate.accounts import model_connections, scope
from agentstate.accounts.models import Organisation
from agentstate.commands import options
from agentstate.core import clock, exact
from agentstate.core.refusals import Invalid
from agentstate.runtime.definitions import registry, sources
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.models import AgentVersion, Rehearsal
from agentstate.runtime.rehearsal import candidates, chats, lifecycle, work
from agentstate.runtime.rehearsal.reports import Report

LOGGED_EVERY = 5  # Seconds between lines of progress, where there is no terminal for a bar.


@dataclass(frozen=True)
class Choices:
    last: int
    chat_ids: tuple[UUID, ...]
    set_name: str | None
    imported: bool
    repeat: int


def run(agent: str, org: str, tokens: int, parallel: int, choices: Choices) -> Report:
    """Run a rehearsal to its end. If the same command was interrupted, continue its rehearsal."""
    organisation = options.organisation_named(org)
    candidate, version = _candidate(agent, organisation)
    candidates.check(candidate, organisation.pk)
    fingerprint = _fingerprint(candidate, organisation, choices)
    rehearsal = lifecycle.interrupted(organisation.pk, fingerprint)
    if rehearsal and _is_abandoned(rehearsal):
        click.echo("Going on where the same command stopped.", err=True)
        lifecycle.resume(rehearsal, token_budget=tokens, by=None)
    else:
        rehearsal = lifecycle.start(
            candidate,
            _which_chats(agent, organisation, choices),
            organisation_id=organisation.pk,
            by=None,
            last=choices.last,
            tries=choices.repeat,
            token_budget=tokens,
            version=version,
            fingerprint=fingerprint,
        )
    if not rehearsal.chat_count:
        click.echo(f"{agent} has no recorded chat to rehearse on.", err=True)
    gc.freeze()  # Or each full collection walks all that was imported.
    _work_to_the_end(rehearsal, candidate, parallel)
    return Report(rehearsal)


def _candidate(name: str, organisation: Organisation) -> tuple[Agent, AgentVersion | None]:
    """The agent in the code, or else the latest version of one that was made in the browser."""
    if agent := registry.agents().get(name):
        return agent, None
    with scope.of_organisation(organisation.pk):
        version = AgentVersion.objects.filter(name=exact.clean(name)).order_by("number").last()
    if version is None:
        known = ", ".join(registry.agents()) or "none; name your file with --agents"
        raise Invalid(f"There is no agent called {name}. Agents: {known}.")
    return registry.from_version(version, organisation), version


def _which_chats(agent: str, organisation: Organisation, choices: Choices) -> Q:
    if not choices.chat_ids and choices.set_name is None:
        return chats.with_agent(agent, imported=choices.imported)
    with scope.of_organisation(organisation.pk):
        named = Q(pk__in=[chats.named(organisation.pk, chat_id).pk for chat_id in choices.chat_ids])
        if choices.set_name is None:
            return named
        sets = chats.sets(organisation.pk)
        if not (chat_set := sets.filter(name=exact.clean(choices.set_name)).first()):
            known = ", ".join(map(str, sets)) or "none"
            raise Invalid(f"There is no set called {choices.set_name}. Sets: {known}.")
        return named | chats.in_set(chat_set.pk)


def _fingerprint(candidate: Agent, organisation: Organisation, choices: Choices) -> str:
    """A digest of the code and options.

    Runs of the command with equal digests share a rehearsal.
    """
    same = [repr(choices), str(model_connections.default_for(organisation.pk))]
    for agent in candidate.with_sub_agents():
        # The code may have read these from a variable or from another file.
        said = [
            agent.name,
            agent.version,
            agent.model,
            agent.instructions,
            repr(agent.model_settings),
        ]
        same += [text for text in said if isinstance(text, str)]
    digest = hashlib.sha256(exact.dumps(same).encode())
    for file in sorted(sources.files()):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _is_abandoned(rehearsal: Rehearsal) -> bool:
    """Wait until the lease expires. False if it was renewed, which means another command has it."""
    if (held_until := rehearsal.due_at) is None:
        return True
    time.sleep(max(0, (held_until - clock.now()).total_seconds()))
    _refresh(rehearsal)
    return rehearsal.due_at == held_until


def _work_to_the_end(rehearsal: Rehearsal, candidate: Agent, parallel: int) -> None:
    total, showing, logged_at = rehearsal.chat_count, threading.Lock(), time.monotonic()

    def show_progress() -> None:
        nonlocal logged_at
        with showing, scope.of_organisation(rehearsal.organisation_id):
            bar.update(total - rehearsal.chats.filter(is_done=False).count() - bar.pos)
            if not sys.stderr.isatty() and time.monotonic() > logged_at + LOGGED_EVERY:
                click.echo(f"{bar.pos} of {total} chats", err=True)
                logged_at = time.monotonic()

    label = f"Rehearsing {total} chat{'' if total == 1 else 's'}"
    with click.progressbar(length=total, label=label, show_pos=True, file=sys.stderr) as bar:
        while not rehearsal.has_ended:
            work.advance(rehearsal.pk, candidate, parallel=parallel, on_chat=show_progress)
            _refresh(rehearsal)
            time.sleep(0 if rehearsal.has_ended else 0.2)


def _refresh(rehearsal: Rehearsal) -> None:
    with scope.of_organisation(rehearsal.organisation_id):
        try:
            rehearsal.refresh_from_db()
        except Rehearsal.DoesNotExist:
            raise Invalid("An admin has deleted this rehearsal.") from None
