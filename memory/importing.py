"""Takes a member's memories back in from their export. It may have been edited, so check it."""

from typing import Any, TypeVar
from uuid import UUID, uuid5

import pydantic
from django.db.models import Q
from pydantic import AwareDatetime, BaseModel

from agentstate.accounts.models import Member
from agentstate.conversations.models import LAST_POSITION
from agentstate.core import clock, exact, names
from agentstate.core.refusals import Invalid
from agentstate.memory import (
    keeping,
    memories,
    preferences,
    store,
    subjects,
    tombstones,
    withdrawals,
)
from agentstate.memory.memories import Source
from agentstate.memory.mentions import Fact
from agentstate.memory.models import Kind, Memory, Origin, Shelf
from agentstate.memory.subjects import Subject

_KEPT_TO = f"{names.AGENT}({keeping.MARK}[0-9a-f]{{16}})?"  # See `keeping.name_for`.


Shape = TypeVar("Shape", bound=BaseModel)
LEFT_OUT = "Memories that you have corrected or forgotten since the download were left out."


class _Record(BaseModel):
    id: UUID | None = None
    kind: Kind
    namespace: list[str] = []
    key: str = ""
    text: Any
    value: Any = None
    origin: Origin
    agent: str = pydantic.Field("", pattern=f"^({_KEPT_TO})?$", max_length=64)
    created_at: AwareDatetime
    expires_at: AwareDatetime | None = None


class _Turn(BaseModel):
    created_at: AwareDatetime
    position: int = pydantic.Field(ge=1, le=LAST_POSITION)


def restore(record: dict[str, Any], owner: Member) -> bool | str:
    """Import one record. Returns whether it was added, or a note that says why it was not.

    A newer memory with the same key is kept.
    """
    if "out_of_recall" in record:
        turn = _validated(_Turn, record["out_of_recall"])
        said = Q(organisation=owner.organisation_id, owner=owner, shelf=Shelf.TURN)
        withdrawals.forget(said & Q(at=turn.created_at, position=turn.position) & _unlisted(owner))
        return False
    found, now = _checked(record), clock.now()
    if found.expires_at and found.expires_at <= now:
        return False
    lifetime = found.expires_at - now if found.expires_at else None
    # The same record gets the same id at each import, so it is known again once it is forgotten.
    new_id = uuid5(found.id, exact.dumps([owner.pk, found.text, found.value])) if found.id else None
    said_at = min(found.created_at, now)
    source = Source(found.origin, said_at=said_at, kept_to=found.agent, new_id=new_id)
    with subjects.writing(Subject.named("user", owner)):
        ids = [pk for pk in (found.id, new_id) if pk]
        stored = memories.all_of(owner).filter(pk__in=ids)
        corrected = stored.exclude(superseded_at=None).first()
        if corrected or tombstones.among(owner.pk, ids):
            _withdraw_mentions(found, owner, corrected and memories.history(corrected).first())
            return LEFT_OUT
        if new_id and stored.filter(pk=new_id).exists():
            return False
        if found.kind == Kind.ITEM:
            if store.get(owner, found.namespace, found.key, refresh=False, kept_to=found.agent):
                return False
            terms: dict[str, Any] = {"text": found.text, "lifetime": lifetime}
            store.put(owner, found.namespace, found.key, found.value, **terms, kept_to=found.agent)
            return True
        if found.kind == Kind.PREFERENCE:
            kept = preferences.prefer(found.key, found.value, by=owner, source=source)
        else:
            kept = memories.remember(
                found.text,
                by=owner,
                kind=found.kind,
                key=found.key,
                lifetime=lifetime,
                source=source,
            )
        added = Memory.objects.filter(pk=kept.pk, created_at__gte=now)
        return bool(added.update(created_at=source.said_at))


def _withdraw_mentions(left_out: _Record, owner: Member, correction: Memory | None) -> None:
    """Withdraw imported turns that mention a fact which was forgotten or corrected since the
    export.
    """
    if left_out.kind != Kind.ITEM and left_out.text.strip():
        fact = Fact(left_out.text, correction.text if correction else None)
        imported = Q(run_id=None) & keeping.same_person("kept_to", left_out.agent)
        imported &= _unlisted(owner)
        withdrawals.forget(withdrawals.find_mentions(owner, [fact], imported))


def _unlisted(owner: Member) -> Q:
    """A filter for turns with no `Withdrawal`.

    Others are already out of recall, or were put back.
    """
    return ~Q(checkpoint_id__in=withdrawals.listed_for(owner).values("pk"))


def _validated(shape: type[Shape], record: Any) -> Shape:
    try:
        exact.check(record)
        return shape.model_validate(record)
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise Invalid(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except ValueError as error:
        raise Invalid(str(error)) from error


def _checked(record: dict[str, Any]) -> _Record:
    found = _validated(_Record, record)
    # Not left to pydantic, which refuses the lone surrogates that a memory may hold.
    if not isinstance(found.text, str) or (
        found.kind == Kind.ITEM and not isinstance(found.value, dict)
    ):
        raise Invalid("its text or its value is not of the expected type")
    return found
