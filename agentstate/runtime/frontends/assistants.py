"""Saved settings for an agent. Each agent is also an assistant by itself, which is not stored."""

import uuid
from contextlib import suppress
from datetime import UTC, datetime

from django.db import transaction

from agentstate.accounts.models import Member
from agentstate.core import clock, exact
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict, Invalid, NotAllowed
from agentstate.runtime.definitions import access
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.models import Assistant

MAX_EACH = 1000  # For one member.
MAX_VERSIONS = 100
MAX_LENGTH = 100_000  # Characters of JSON in one version.

_KEYS = uuid.UUID("5c1d8a4e-7b0f-4c52-9d0e-3f6a2b9e8c17")
_EVER = datetime(2000, 1, 1, tzinfo=UTC)
_BLANK: Json = {
    "name": "Untitled",
    "description": None,
    "config": {},
    "context": {},
    "metadata": {},
}


def key_of(agent: str) -> uuid.UUID:
    return uuid.uuid5(_KEYS, agent)


def open_to(member: Member) -> list[Assistant]:
    agents = access.open_to(member)
    saved = [
        assistant
        for assistant in member.assistants.order_by("pk")
        if assistant.settings["graph_id"] in agents
    ]
    return [*map(_of_agent, agents.values()), *saved]


def find(member: Member, name: str) -> Assistant | None:
    """Find an assistant by its id, or by its agent's name."""
    if (named := access.in_code(member, name)) and access.may_use(member, name):
        return _of_agent(named)
    agents = access.open_to(member)
    for agent in agents.values():
        if name in {agent.name, str(key_of(agent.name))}:
            return _of_agent(agent)
    with suppress(ValueError):
        saved = member.assistants.filter(key=uuid.UUID(name)).first()
        return saved if saved and saved.settings["graph_id"] in agents else None
    return None


def create(settings: Json, *, key: uuid.UUID, by: Member) -> Assistant:
    by.refuse_customer("save an assistant")
    if by.assistants.count() >= MAX_EACH:
        raise Conflict(f"You have {MAX_EACH:,} assistants. Delete one first.")
    fields = {"organisation_id": by.organisation_id, "versions": [_checked(_BLANK | settings, by)]}
    assistant, is_new = by.assistants.get_or_create(key=key, defaults=fields)
    if not is_new:
        raise Conflict(f"There is an assistant {key} already.")
    return assistant


@transaction.atomic
def change(assistant: Assistant, changes: Json, *, by: Member) -> None:
    """Add a version and make it current. Metadata is merged with the previous version's."""
    _lock(assistant)
    if len(assistant.versions) >= MAX_VERSIONS:
        raise Conflict(f"An assistant has at most {MAX_VERSIONS} versions.")
    metadata = assistant.settings["metadata"] | changes.get("metadata", {})
    assistant.versions.append(_checked(assistant.settings | changes | {"metadata": metadata}, by))
    _save(assistant, len(assistant.versions))


@transaction.atomic
def use_version(assistant: Assistant, version: int) -> None:
    _lock(assistant)
    if not 0 < version <= len(assistant.versions):
        raise Invalid(f"This assistant has no version {version}.", field="version")
    _save(assistant, version)


@transaction.atomic
def delete(assistant: Assistant) -> None:
    _lock(assistant)
    assistant.delete()


def _of_agent(agent: Agent) -> Assistant:
    named = {"graph_id": agent.name, "name": agent.name, "description": agent.description or None}
    settings = _BLANK | named | {"metadata": {"created_by": "system"}}
    times = {"created_at": _EVER, "updated_at": _EVER}
    versions = [settings | {"created_at": _EVER.isoformat()}]
    return Assistant(key=key_of(agent.name), versions=versions, **times)


def _checked(settings: Json, member: Member) -> Json:
    access.require(member, settings["graph_id"])
    if len(exact.dumps(settings)) > MAX_LENGTH:
        raise Invalid(f"An assistant has at most {MAX_LENGTH:,} characters of JSON.")
    return settings | {"created_at": clock.now().isoformat()}


def _lock(assistant: Assistant) -> None:
    if assistant.pk is None:
        raise NotAllowed("This assistant is an agent's own, and is changed only in its code.")
    assistant.refresh_from_db(from_queryset=Assistant.objects.select_for_update())


def _save(assistant: Assistant, version: int) -> None:
    assistant.version, assistant.updated_at = version, clock.now()
    assistant.save()
