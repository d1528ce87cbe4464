"""Remembering and correcting. The audit record never gets a memory's text."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

from django.db.models import F, Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member, is_erased
from agentstate.audit.events import record
from agentstate.core import clock, exact
from agentstate.core.refusals import Conflict, Invalid, NotAllowed
from agentstate.memory import keeping, snippets, tombstones, withdrawals
from agentstate.memory.models import CURRENT, LONG_TERM, Kind, Memory, Origin
from agentstate.memory.subjects import Subject, writing

MAX_TEXT = 10_000
MAX_KEY = 200
MAX_LIFETIME = timedelta(days=3650)
SESSION_LIFETIME = timedelta(hours=24)


@dataclass(frozen=True)
class Source:
    origin: Origin = Origin.PERSON
    conversation_id: UUID | None = None
    checkpoint_id: int | None = None
    run_id: UUID | None = None
    said_at: datetime | None = None  # If not just now.
    kept_to: str = ""  # The agent that alone may recall it.
    new_id: UUID | None = None  # An import chooses it, to know the memory again.


def all_of(member: Member) -> QuerySet[Memory]:
    return Memory.objects.filter(organisation=member.organisation_id, owner=member)


def own(member: Member, agent: str | None = None) -> QuerySet[Memory]:
    """The member's current memories. With `agent`, leave out those kept to another agent."""
    return all_of(member).filter(CURRENT, keeping.known_to(agent))


def remember(
    text: str,
    *,
    by: Member,
    subject: Subject | None = None,
    kind: str = Kind.FACT,
    key: str = "",
    value: Any = None,
    namespace: Sequence[str] = (),
    replaces: Memory | None = None,
    lifetime: timedelta | None = None,
    sliding: bool = False,
    source: Source | None = None,
) -> Memory:
    """Store a memory. It supersedes `replaces` and any memory with its key.

    A repeat adds nothing.
    """
    subject, source = subject or Subject.named("user", by), source or Source()
    subject = replace(subject, agent=source.kept_to or subject.agent)
    lifetime = lifetime or (SESSION_LIFETIME if kind == Kind.SESSION else None)
    _check(text, kind, key, lifetime, sliding)
    if source.origin == Origin.PERSON:
        subject.require_changeable_by(by)
    with writing(subject):
        if is_erased(by.pk):  # While their agent was at work.
            raise NotAllowed("This member has been erased, so nothing is remembered of them.")
        now = clock.now()
        new = Memory(
            id=source.new_id or uuid4(),
            **vars(subject),
            kind=kind,
            namespace=list(namespace),
            key=key,
            text=text,
            value=value,
            digest=digest_of(text, value),
            origin=source.origin,
            author=by,
            conversation_id=source.conversation_id,
            checkpoint_id=source.checkpoint_id,
            run_ids=[source.run_id] if source.run_id else [],
            said_at=source.said_at or now,
            created_at=now,
            expires_at=now + lifetime if lifetime else None,
            slides_by=lifetime if sliding else None,
        )
        twin, contradicted = _duplicate_and_replaced(new, replaces)
        if later := next((old for old in contradicted if old.said_at > new.said_at), None):
            withdrawals.outdate(Q(run_id__in=new.run_ids))
            return later
        if twin and not contradicted:
            return _repeat(twin, new, is_correction=twin == replaces)
        for old in [*contradicted, *filter(None, [twin])]:
            _supersede(old, new)
        new.save(force_insert=True)
        for old in contradicted:
            for restated in copies_of(old).filter(agent=new.agent).exclude(line=new.line):
                discard(restated, by=by)
        snippets.index_memory(new)
        _record("memory.changed" if contradicted else "memory.added", new, by)
        return new


def correct(memory: Memory, text: str, *, by: Member) -> Memory:
    if memory.kind in {Kind.PREFERENCE, Kind.ITEM}:
        raise Invalid("This one has a value: set that under its key.")
    with correcting(memory):
        left = memory.expires_at - clock.now() if memory.expires_at else None
        return remember(
            text,
            by=by,
            subject=Subject.of(memory),
            replaces=memory,
            lifetime=memory.slides_by or left,
            sliding=bool(memory.slides_by),
            **{name: getattr(memory, name) for name in ("kind", "key")},
        )


def discard(memory: Memory, *, by: Member) -> None:
    """Delete every version of a memory, and nothing else."""
    if memory.owner_id:
        tombstones.add(history(memory).values_list("organisation_id", "owner_id", "pk"))
    history(memory).delete()
    _record("memory.forgotten", memory, by)


def history(memory: Memory) -> QuerySet[Memory]:
    """Every version of a memory, newest first."""
    return Memory.objects.filter(line=memory.line).order_by("-created_at")


def use(memories: Sequence[Memory]) -> None:
    """Note that these memories were read, which extends those with a sliding expiry."""
    if sliding := [memory for memory in memories if memory.slides_by]:
        with scope.of_organisation(sliding[0].organisation_id):
            alive = Memory.objects.filter(CURRENT, pk__in=[memory.pk for memory in sliding])
            alive.update(expires_at=clock.Now() + F("slides_by"))
            expiries = dict(alive.values_list("pk", "expires_at"))
        for memory in sliding:
            memory.expires_at = expiries.get(memory.pk, memory.expires_at)


def set_paused(member: Member, paused: bool) -> None:
    """While it is paused, agents neither read nor write the member's memory."""
    with scope.of_member(member):
        member.memory_paused = paused
        member.save(update_fields=["memory_paused"])
        action = "memory.paused" if paused else "memory.resumed"
        record(action, member.organisation_id, actor=member, user_id=member.pk)


def require_unpaused(member: Member) -> None:
    if member.memory_paused:
        raise NotAllowed("The user has paused their memory.")


@contextmanager
def correcting(memory: Memory) -> Iterator[None]:
    """Like `writing`, but raise Conflict if this version of the memory is no longer current."""
    with writing(Subject.of(memory)):
        if not Memory.objects.filter(CURRENT, pk=memory.pk).exists():
            raise Conflict("This memory has changed, or is gone, since you saw it.")
        yield


def _check(text: str, kind: str, key: str, lifetime: timedelta | None, sliding: bool) -> None:
    if kind not in Kind.values:
        raise Invalid(f"There is no kind of memory called {kind}.", field="kind")
    if not (text.strip() or kind == Kind.ITEM) or len(text) > MAX_TEXT:
        raise Invalid(f"A memory is 1 to {MAX_TEXT:,} characters of text.", field="text")
    if len(key) > MAX_KEY or exact.clean(key) != key:
        raise Invalid(f"A key is up to {MAX_KEY} characters, with no NUL.", field="key")
    if lifetime and not timedelta(0) < lifetime <= MAX_LIFETIME:
        raise Invalid(f"A lifetime is positive, and at most {MAX_LIFETIME.days:,} days.")
    if sliding and not lifetime:
        raise Invalid("Only a memory that expires can have a sliding expiry.", field="sliding")


def digest_of(text: str, value: Any) -> str:
    """Case, spacing and a closing full stop do not make a fact new."""
    words = re.sub(r"[.!。]+$", "", " ".join(text.casefold().split()))
    return hashlib.sha256(exact.dumps([words, value]).encode()).hexdigest()[:32]


def _duplicate_and_replaced(
    new: Memory, replaces: Memory | None
) -> tuple[Memory | None, list[Memory]]:
    """The current memory that duplicates the new one, if any, and the memories that it replaces."""
    kinds = LONG_TERM if new.kind in LONG_TERM else [new.kind]
    kin = Subject.of(new).memories().filter(kind__in=kinds, namespace=new.namespace)
    unended = kin.filter(superseded_at=None)
    same = unended.filter(CURRENT, digest=new.digest)
    if new.kind in LONG_TERM and new.expires_at:
        same = same.exclude(expires_at=None)  # Or a lasting fact would begin to expire.
    twin = (same.filter(key__in=["", new.key]) if new.key else same).first()
    rivals = [*unended.filter(line=replaces.line)] if replaces else []
    rivals += unended.filter(key=new.key) if new.key else []
    return twin, [old for old in dict.fromkeys(rivals) if old != twin]


def _repeat(twin: Memory, new: Memory, *, is_correction: bool) -> Memory:
    twin.key, twin.said_at = twin.key or new.key, max(twin.said_at, new.said_at)
    twin.text = new.text if is_correction else twin.text
    twin.run_ids = list(dict.fromkeys([*twin.run_ids, *new.run_ids]))
    twin.expires_at, twin.slides_by = new.expires_at, new.slides_by
    twin.save()
    return twin


def _supersede(old: Memory, new: Memory) -> None:
    if old.expires_at and old.expires_at <= new.created_at:
        history(old).delete()  # As the sweep would have.
        return
    new.key = new.key or old.key
    history(old).update(line=new.line)
    old.line, old.superseded_at = new.line, new.created_at
    old.save(update_fields=["superseded_at"])
    old.snippets.all().delete()
    if old.digest == new.digest:
        return
    withdrawals.outdate(withdrawals.turns_about([old], corrected_to=new.text), but_runs=new.run_ids)


def copies_of(memory: Memory) -> QuerySet[Memory]:
    """The owner's memories with the same text, such as a session memory and a long-term one."""
    if not (memory.owner_id and memory.kind in [*LONG_TERM, Kind.SESSION]):
        return Memory.objects.none()
    same = Memory.objects.filter(CURRENT, owner=memory.owner_id, digest=memory.digest)
    same = same.filter(keeping.same_person("agent", memory.agent))
    if memory.key:  # Under another key, the same words are another fact.
        same = same.filter(key__in=["", memory.key])
    return same.filter(kind__in=[*LONG_TERM, Kind.SESSION])


def _record(action: str, memory: Memory, by: Member) -> None:
    record(
        action,
        memory.organisation_id,
        actor=by,
        user_id=memory.owner_id,
        agent=memory.agent,
        conversation_id=memory.conversation_id,
        facts={"memory": str(memory.pk), "kind": str(memory.kind), "origin": str(memory.origin)},
    )
