"""A user's typed settings, which an agent is always given."""

from operator import attrgetter
from typing import Any

from agentstate.accounts.models import Member
from agentstate.core import exact
from agentstate.core.refusals import Invalid
from agentstate.memory import keeping, memories, subjects
from agentstate.memory.memories import Source
from agentstate.memory.models import CURRENT, Kind, Memory
from agentstate.memory.subjects import Subject

# Every step of every agent carries them all.
MAX_COUNT = 100
MAX_LENGTH = 1000
TYPES = {bool: "boolean", int: "number", float: "number", str: "text", list: "list", dict: "object"}

_EXAMPLES = {
    "boolean": "true or false",
    "number": "a number",
    "list": 'a list, such as ["en", "de"]',
    "object": 'an object, such as {"size": 12}',
}


def of(member: Member, agent: str | None = None) -> list[Memory]:
    """The member's preferences. With `agent`, one kept to that agent replaces a shared one."""
    current = Memory.objects.filter(
        CURRENT, organisation=member.organisation_id, owner=member.pk, kind=Kind.PREFERENCE
    )
    stored = sorted(current, key=attrgetter("key", "agent"))  # Quicker than building ORDER BY.
    if agent is None:
        return stored
    names = keeping.names_read_by(agent)
    return list({memory.key: memory for memory in stored if memory.agent in names}.values())


def named(member: Member, key: str, agent: str | None = None) -> Memory | None:
    return next(
        (
            preference
            for preference in of(member, agent)
            if preference.key == exact.clean(normal(key))
        ),
        None,
    )


def type_of(value: Any) -> str:
    if type(value) not in TYPES:
        raise Invalid(
            "A preference is text, a number, a boolean, a list or an object.", field="value"
        )
    return TYPES[type(value)]


def shown(value: Any) -> str:
    return value if isinstance(value, str) else exact.dumps(value, separators=(", ", ": "))


def prefer(
    key: str, value: Any, *, by: Member, source: Source | None = None, new_type: bool = False
) -> Memory:
    """Set a preference. Its type cannot change without `new_type`, so code can rely on it."""
    key, kind = normal(key), type_of(value)
    if not key:
        raise Invalid("A preference needs a key.", field="key")
    if len(shown(value)) > MAX_LENGTH:
        raise Invalid(f"A preference has at most {MAX_LENGTH:,} characters.", field="value")
    with subjects.writing(Subject.named("user", by)):
        old = named(by, key, source.kept_to if source else "")
        if old and type_of(old.value) != kind and not new_type:
            raise Invalid(f"{key} takes the type {type_of(old.value)}, not {kind}.", field="value")
        theirs = memories.own(by).filter(
            keeping.same_person("agent", source.kept_to if source else "")
        )
        if not old and theirs.filter(kind=Kind.PREFERENCE).count() >= MAX_COUNT:
            raise Invalid(f"A user has at most {MAX_COUNT} preferences.", field="key")
        return memories.remember(
            f"{key}: {shown(value)}",
            by=by,
            kind=Kind.PREFERENCE,
            key=key,
            value=value,
            source=source,
        )


def from_form(typed: str, kind: str) -> Any:
    """What was typed, as the type that was chosen. Text stays exactly as it is."""
    value = typed if kind == "text" else exact.parsed(typed)
    if TYPES.get(type(value)) != kind:
        raise Invalid(f"That is not {_EXAMPLES[kind]}. Change it, or choose the type Text.")
    return value


def correct(preference: Memory, value: Any, *, by: Member) -> Memory:
    with memories.correcting(preference):
        source = Source(kept_to=preference.agent)
        return prefer(preference.key, value, by=by, source=source, new_type=True)


def normal(key: str) -> str:
    return "_".join(key.casefold().split())
