"""Remembering, correcting and forgetting. The audit record never gets a memory's text."""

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
from agentstate.conversations import changes, cold
from agentstate.core import clock, exact, prepared
from agentstate.core.refusals import Conflict, Invalid, NotAllowed
from agentstate.memory import keeping, mentions, models, snippets, tombstones, withdrawals
from agentstate.memory.mentions import Fact
from agentstate.memory.models import CURRENT, LONG_TERM, Kind, Memory, Origin, Shelf, Snippet
from agentstate.memory.signals import forgotten

MAX_TEXT = 10_000
MAX_KEY = 200
MAX_LIFETIME = timedelta(days=3650)
SESSION_LIFETIME = timedelta(hours=24)
_WRITING_LOCK = 2  # The first half of an advisory lock's key; the subject is the second.


@dataclass(frozen=True)
class Subject:
    organisation_id: int
    owner_id: int | None = None
    agent: str = ""

    @classmethod
    def named(cls, name: str, member: Member, agent: str = "") -> "Subject":
        if name not in {"user", "agent", "organisation"}:
            raise Invalid("A subject is user, agent or organisation.", field="subject")
        if name == "agent" and not agent:
            raise Invalid("Say which agent this is about.", field="agent")
        owner_id = member.pk if name == "user" else None
        return cls(member.organisation_id, owner_id, agent if name == "agent" else "")

    @classmethod
    def of(cls, memory: Memory) -> "Subject":
        return cls(memory.organisation_id, memory.owner_id, memory.agent)

    def is_changeable_by(self, member: Member) -> bool:
        return member.is_admin if self.owner_id is None else self.owner_id == member.pk

    def memories(self) -> QuerySet[Memory]:
        return Memory.objects.filter(**vars(self))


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
    """The member's current memories. With `agent`, without those that are kept to another."""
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
    """Store a memory. It supersedes `replaces` and any with its key. A repeat adds nothing."""
    subject, source = subject or Subject.named("user", by), source or Source()
    subject = replace(subject, agent=source.kept_to or subject.agent)
    lifetime = lifetime or (SESSION_LIFETIME if kind == Kind.SESSION else None)
    _check(text, kind, key, lifetime, sliding)
    if source.origin == Origin.PERSON:
        _require_right(subject, by)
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
            digest=_digest(text, value),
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
        twin, contradicted = _twin_and_contradicted(new, replaces)
        if later := next((old for old in contradicted if old.said_at > new.said_at), None):
            withdrawals.outdate(Q(run_id__in=new.run_ids))
            return later
        if twin and not contradicted:
            return _repeat(twin, new, is_correction=twin == replaces)
        for old in [*contradicted, *filter(None, [twin])]:
            _supersede(old, new)
        new.save(force_insert=True)
        for old in contradicted:
            for restated in _copies(old).filter(agent=new.agent).exclude(line=new.line):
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


def forget(memory: Memory, *, by: Member) -> None:
    """Every version goes, and so does any other memory with the same text. Recall and
    distillation lose the turns that said, repeated or mention it."""
    _require_right(Subject.of(memory), by)
    with writing(Subject.of(memory)):
        if not (versions := list(history(memory))):
            return
        withdrawals.forget(_turns_about(versions))
        forgotten.send(Memory, versions=versions)
        discard(memory, by=by)
        for copy in _copies(versions[0]):
            forget(copy, by=by)


def discard(memory: Memory, *, by: Member) -> None:
    """Delete every version of a memory, and nothing else."""
    if memory.owner_id:
        tombstones.add(history(memory).values_list("organisation_id", "owner_id", "pk"))
    history(memory).delete()
    _record("memory.forgotten", memory, by)


def forget_turn(checkpoint_id: int, *, by: Member) -> None:
    """Take a past turn out of recall, with the memories made of it and the turns that repeat it."""
    with writing(Subject.named("user", by)):
        turns = Snippet.objects.filter(organisation=by.organisation_id, owner=by, shelf=Shelf.TURN)
        if not (pieces := list(turns.filter(checkpoint_id=checkpoint_id).order_by("start"))):
            raise Conflict("That is not in recall, or no longer.")
        first = pieces[0]
        cold.thaw(changes.lock(first.conversation_id or UUID(int=0)))
        text = "".join(snippets.texts(pieces).values())
        given = models.Recollection.objects.filter(
            owner=by, snippet_ids__overlap=[p.pk for p in pieces]
        )
        facts = [Fact(text)]
        about = Q(pk__in=[piece.pk for piece in pieces]) | withdrawals.echoing(given, facts)
        about |= _find_mentions(by, facts, first.kept_to)
        if first.run_id and not first.is_reply:
            about |= Q(run_id=first.run_id)
        withdrawals.forget(about)
        for memory in own(by).exclude(kind=Kind.ITEM):
            is_made_of_it = memory.checkpoint_id == checkpoint_id or first.run_id in memory.run_ids
            if (is_made_of_it and not first.is_reply) or memory.digest == _digest(text, None):
                forget(memory, by=by)
        record(
            "memory.turn_forgotten",
            by.organisation_id,
            actor=by,
            user_id=by.pk,
            conversation_id=first.conversation_id,
            checkpoint_id=checkpoint_id,
        )


def came_close(member: Member) -> QuerySet[Memory]:
    """Memories that may mention what was forgotten. Only the member can say whether they go too."""
    return own(member).exclude(came_close_at=None).order_by("-came_close_at", "pk")


def keep_those_that_came_close(member: Member, seen_at: datetime) -> None:
    """Clear the list of memories and turns, as the member saw it then."""
    came_close(member).filter(came_close_at__lte=seen_at).update(came_close_at=None)
    withdrawals.close_to(member).filter(at__lte=seen_at).delete()


def count_from(conversation_id: UUID, member: Member) -> int:
    return own(member).filter(conversation_id=conversation_id).count()


def forget_all_from(conversation_id: UUID, *, by: Member) -> None:
    for memory in own(by).filter(conversation_id=conversation_id):
        forget(memory, by=by)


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


def erase(member: Member) -> None:
    with writing(Subject.named("user", member)):
        Snippet.objects.filter(organisation=member.organisation_id, owner=member).delete()
        models.Recollection.objects.filter(owner=member).delete()
        withdrawals.listed_for(member).delete()
        models.Tombstone.objects.filter(owner=member).delete()
        all_of(member).delete()


def remove_expired(limit: int = 1000) -> None:
    with scope.everywhere():
        expired = Memory.objects.filter(expires_at__lte=clock.Now(), superseded_at=None)
        lines = list(expired.select_for_update(skip_locked=True).values_list("line")[:limit])
        Memory.objects.filter(line__in=[line for (line,) in lines]).delete()


@contextmanager
def writing(subject: Subject) -> Iterator[None]:
    """Lock a subject's memories. Of two writers at once, the second supersedes the first."""
    with scope.of_organisation(subject.organisation_id):
        lock = "SELECT pg_advisory_xact_lock($1, hashtext($2))"
        whole = replace(subject, agent="") if subject.owner_id else subject
        prepared.execute(lock, _WRITING_LOCK, repr(whole))
        yield


@contextmanager
def correcting(memory: Memory) -> Iterator[None]:
    """`writing`, for a change to the version that someone saw."""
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


def _require_right(subject: Subject, member: Member) -> None:
    if subject.owner_id is None:
        member.require_admin()
    if not subject.is_changeable_by(member):
        raise NotAllowed("Only its owner can change a memory.")


def _digest(text: str, value: Any) -> str:
    """Case, spacing and a closing full stop do not make a fact new."""
    words = re.sub(r"[.!。]+$", "", " ".join(text.casefold().split()))
    return hashlib.sha256(exact.dumps([words, value]).encode()).hexdigest()[:32]


def _twin_and_contradicted(
    new: Memory, replaces: Memory | None
) -> tuple[Memory | None, list[Memory]]:
    """The current memory that says the same as the new one, and those that it replaces."""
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
    withdrawals.outdate(_turns_about([old], corrected_to=new.text), but_runs=new.run_ids)


def _turns_about(versions: Sequence[Memory], corrected_to: str | None = None) -> Q:
    """The turns that said the memory, may have repeated it, or mention it."""
    latest = versions[0]
    given = models.Recollection.objects.filter(
        organisation=latest.organisation_id, memory_ids__overlap=[v.pk for v in versions]
    )
    about = Q(run_id__in=[run_id for version in versions for run_id in version.run_ids])
    if latest.kind == Kind.ITEM:  # A program's document, which recall never gives an agent.
        return about
    texts = dict.fromkeys(version.text for version in versions)
    facts = [Fact(text, corrected_to) for text in texts if text.strip()]
    if latest.owner:
        given = given.filter(owner=latest.owner)
        about |= _find_mentions(latest.owner, facts, latest.agent, but_line=latest.line)
    return about | withdrawals.echoing(given, [Fact(text) for text in texts])


def _find_mentions(
    owner: Member, facts: Sequence[Fact], kept_to: str, but_line: UUID | None = None
) -> Q:
    """The turns that mention the facts. Memories that may do so are marked for their owner."""
    others = own(owner).filter(keeping.same_person("agent", kept_to))
    others = others.exclude(line=but_line) if but_line else others
    scores = mentions.scores(owner, Shelf.MEMORY, facts, Snippet.objects.filter(memory__in=others))
    closest = sorted(scores, key=scores.__getitem__)[-withdrawals.MAX_CLOSE :]
    close = [pk for pk in closest if scores[pk] >= mentions.MENTION]
    own(owner).filter(snippets__in=close).update(came_close_at=clock.Now())
    return withdrawals.find_mentions(owner, facts, keeping.same_person("kept_to", kept_to))


def _copies(memory: Memory) -> QuerySet[Memory]:
    """Other memories with the same text, such as one for now and one for good."""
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
