"""The ids of what a member has forgotten, so that importing an earlier download cannot restore it.

A tombstone holds nothing of the text.
"""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime
from uuid import UUID

from agentstate.memory.models import Tombstone


def for_turn(owner_id: int, said_at: datetime, position: int) -> UUID:
    """A turn's tombstone id, made from its time and position, which an import preserves."""
    name = f"{owner_id} {said_at.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f} {position}"
    return UUID(hashlib.md5(name.encode(), usedforsecurity=False).hexdigest())


def add(marks: Iterable[tuple[int, int, UUID]]) -> None:
    """Add tombstones, each given as (organisation id, owner id, tombstone id)."""
    rows = [Tombstone(organisation_id=team, owner_id=owner, id=pk) for team, owner, pk in marks]
    Tombstone.objects.bulk_create(rows, ignore_conflicts=True)


def among(owner_id: int, ids: Iterable[UUID]) -> set[UUID]:
    return {*Tombstone.objects.filter(owner=owner_id, pk__in=ids).values_list("pk", flat=True)}
