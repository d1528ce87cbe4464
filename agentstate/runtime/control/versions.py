"""Agents that admins make in the browser: saving, trying and publishing their versions."""

import re
from collections.abc import Sequence

from django.conf import settings
from django.db.models import Max, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member, Organisation
from agentstate.audit.events import record
from agentstate.conversations import library
from agentstate.conversations.models import Conversation
from agentstate.core import exact, names
from agentstate.core.refusals import Conflict, Invalid
from agentstate.runtime.control.agent_access import agents_locked, set_open_to_customers
from agentstate.runtime.definitions import access, registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.engine import runs, stopping
from agentstate.runtime.models import AgentVersion, Hook, MadeAgent, Rehearsal, Run, Schedule
from agentstate.runtime.rehearsal import lifecycle
from agentstate.runtime.triggers import ownership

MAX_AGENTS = 200
MAX_INSTRUCTIONS = 100_000


def made_agents(*, by: Member) -> QuerySet[MadeAgent]:
    by.require_admin()
    ours = MadeAgent.objects.filter(organisation=by.organisation_id)
    return ours.select_related("published").order_by("name")


def with_drafts(*, by: Member) -> dict[str, Agent]:
    """The organisation's agents, and the latest version of each that is not published."""
    unpublished = made_agents(by=by).filter(published=None)
    drafts = {
        definition.name: registry.from_version(latest(definition), by.organisation)
        for definition in unpublished
    }
    in_use = access.in_organisation(by)
    return in_use | {name: draft for name, draft in drafts.items() if name not in in_use}


def latest(agent: MadeAgent) -> AgentVersion:
    return agent.versions.latest("number")


def may_name_a_model() -> bool:
    """The operator's model is paid for with the operator's key, so an admin cannot swap it."""
    return not settings.AGENTSTATE_MODEL


def save(
    name: str,
    *,
    by: Member,
    follows: int,
    description: str = "",
    instructions: str,
    model: str = "",
    tools: Sequence[str] = (),
) -> AgentVersion:
    """Save a draft version.

    `follows` is the latest number that the admin saw, or 0 for a new agent.
    """
    _check(name, instructions, model, tools, by)
    with agents_locked(by):
        agent = made_agents(by=by).filter(name=name).first()
        if agent and not follows:
            raise Invalid(f"There is an agent called {name} already.", field="name")
        agent = agent or _make(name, by)
        newest = agent.versions.aggregate(number=Max("number", default=0))["number"]
        if newest != follows:
            raise Conflict(
                f"Nothing was saved, because version {newest} was saved since you opened this. "
                "Look at it in another tab, then save again to put yours after it."
            )
        version = agent.versions.create(
            organisation_id=by.organisation_id,
            name=name,
            number=newest + 1,
            description=exact.clean(description),
            instructions=instructions,
            model=exact.clean(model),
            tools=sorted({*tools}),
            saved_by=by,
        )
        _record("agent.version_saved", version, by, tools=version.tools, model=version.model)
    return version


def publish(version: AgentVersion, *, by: Member, replaces: int | None) -> None:
    """Make new runs use this version. Publishing an older version is a rollback.

    `replaces` is the number of the version that the admin saw as published.
    """
    with agents_locked(by):
        agent = _as_seen(version.agent, replaces, by)
        if missing := missing_tools(version, by.organisation):
            raise Conflict(
                f"The code no longer offers {', '.join(missing)}. Save a version without."
            )
        if agent.published_id != version.pk:
            agent.published = version
            agent.save(update_fields=["published"])
            queued = Run.objects.filter(version__agent=agent, started_at=None, finished_at=None)
            queued.filter(conversation__draft=None).update(version=version)
            is_rollback = version.number < (replaces or 0)
            action = "agent.rolled_back" if is_rollback else "agent.published"
            _record(action, version, by, replaces=replaces)


def withdraw(agent: MadeAgent, *, by: Member, published: int | None) -> None:
    """Unpublish an agent. It takes no new messages, and runs that have started finish."""
    with agents_locked(by):
        if version := _as_seen(agent, published, by).published:
            MadeAgent.objects.filter(pk=agent.pk).update(published=None)
            _record("agent.withdrawn", version, by)


def delete(agent: MadeAgent, *, by: Member) -> None:
    """Delete an agent's versions, rehearsals, schedules and hooks, and stop its runs.

    Its chats stay. So do the limits on who may use it and recall its memories, in case the name is
    used again.
    """
    ours = {"organisation": by.organisation_id, "agent": agent.name}
    with agents_locked(by):
        if made_agents(by=by).filter(pk=agent.pk).exclude(published=None).exists():
            raise Conflict("Withdraw it first. Nothing was deleted.")
        its_runs = Run.objects.filter(organisation=by.organisation_id, version__agent=agent)
        for run in stopping.in_stopping_order(its_runs.filter(finished_at=None)):
            with runs.locked(run):
                runs.halt(run, by=by, detail="Stopped: its agent was deleted.")
            if not run.finished_at:
                raise Conflict("It is in the middle of an action. Try again in a moment.")
        its_runs.update(version=None)
        for rehearsal in Rehearsal.objects.filter(version__agent=agent):
            lifecycle.delete(rehearsal, by=by)
        if not access.in_code(by, agent.name):  # Or else these are now that agent's.
            for kind in (Schedule, Hook):
                for trigger in kind.objects.filter(**ours):
                    ownership.delete(trigger, by=by)
            if agent.name in by.organisation.customer_agents:
                set_open_to_customers(agent.name, False, by=by)
        if made_agents(by=by).filter(pk=agent.pk).delete()[0]:
            record("agent.deleted", by.organisation_id, actor=by, agent=agent.name)


def try_out(version: AgentVersion, *, by: Member) -> Conversation:
    """Start a chat for the admin that uses this version, whichever version is published."""
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        access.require_right(by, version.name)
        chat = library.start(by, agent=version.name, draft=version.number, wants_title=True)
        _record("agent.draft_tried", version, by, conversation=str(chat.pk))
    return chat


def missing_tools(version: AgentVersion, organisation: Organisation) -> list[str]:
    return sorted({*version.tools} - registry.offered_to(organisation).keys())


def _check(name: str, instructions: str, model: str, tools: Sequence[str], by: Member) -> None:
    if not re.fullmatch(names.AGENT, name) or not name.strip("."):
        raise Invalid("A name is 1 to 64 letters, digits, ., - or _.", field="name")
    if len(instructions) > MAX_INSTRUCTIONS:
        limit = f"Instructions have at most {MAX_INSTRUCTIONS:,} characters."
        raise Invalid(limit, field="instructions")
    if model and not may_name_a_model():
        raise Invalid("The operator has chosen the model for this server.", field="model")
    if unknown := sorted({*tools} - registry.offered_to(by.organisation).keys()):
        raise Invalid(f"The code does not offer {', '.join(unknown)}.", field="tools")


def _make(name: str, by: Member) -> MadeAgent:
    if registry.find(name):
        raise Invalid(f"An agent in the code is called {name}.", field="name")
    if made_agents(by=by).count() >= MAX_AGENTS:
        raise Conflict(f"An organisation can make at most {MAX_AGENTS} agents.")
    return MadeAgent.objects.create(organisation_id=by.organisation_id, name=name)


def _as_seen(agent: MadeAgent, published: int | None, by: Member) -> MadeAgent:
    agent = made_agents(by=by).get(pk=agent.pk)
    if (agent.published and agent.published.number) != published:
        raise Conflict("Nothing was done, because what is published has changed since you looked.")
    return agent


def _record(action: str, version: AgentVersion, by: Member, **facts: object) -> None:
    facts = {"agent_version": str(version.number)} | facts
    record(action, by.organisation_id, actor=by, agent=version.name, facts=facts)
