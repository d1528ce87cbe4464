"""Memory in a rehearsal: what the recorded turn had, and nothing that was learnt since."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from agentstate.accounts import scope
from agentstate.conversations import history
from agentstate.core import exact
from agentstate.memory import preferences, recall, recollections
from agentstate.memory.models import Kind, Shelf
from agentstate.memory.models import Memory as StoredMemory
from agentstate.memory.recall import Recalled
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.context.remembering import Memory
from agentstate.runtime.models import Replay

SPARE_HITS = 50  # A search also finds later turns, which are then left out.


class RecordedMemory(Memory):
    """It stores nothing. What an agent writes, it reads back for the rest of the turn."""

    @property
    def _replay(self) -> Replay:
        assert self._run.replay
        return self._run.replay

    @off_loop
    def recalled(self) -> list[Recalled]:
        given = self._noted(self._replay.positions.start) if self.is_on else {}
        return given[max(given)] if given else []

    def begin_recall(self) -> None:
        """What the turn was given is on record, so nothing is embedded."""

    def given_since(self, position: int) -> dict[int, list[Recalled]]:
        return recollections.only_the_new(self._noted(position)) if self.is_on else {}

    @off_loop
    def _recall(self, query: str, limit: int) -> list[Recalled]:
        if not self.is_on:
            return []
        memory_query = recall.MemoryQuery(
            self._member, query, [Shelf.MEMORY, Shelf.TURN], self._run.memory_name
        )
        known = self._visible().exclude(recall.not_for(self._member))
        hits = memory_query.best(limit + SPARE_HITS, among=known)
        found = [hit for hit in hits if hit.at <= self._replay.at][:limit]
        return memory_query.reranked(found, until=self._replay.at) or found

    def get(self, key: str) -> str | None:
        written = self._replay.memories
        return written[key] if key in written else super().get(key)

    @off_loop
    def preference(self, key: str, default: Any = None) -> Any:
        if (key := exact.clean(preferences.normal(key))) in self._replay.preferences:
            return self._replay.preferences[key]
        with scope.of_member(self._member):
            liked = self._known().filter(kind=Kind.PREFERENCE, key=key).order_by("-agent")
            found = liked.first() if self.is_on else None
        return found.value if found else default

    def prefer(self, key: str, value: Any) -> None:
        self._require_on()
        self._replay.preferences[preferences.normal(key)] = value

    def remember(
        self,
        text: str,
        *,
        key: str = "",
        kind: str = "fact",
        subject: str = "user",
        replaces: str | UUID | None = None,
        lifetime: timedelta | None = None,
        sliding: bool = False,
    ) -> Recalled:
        self._require_on()
        if key and subject == "user":
            self._replay.memories[key] = text
        return Recalled(text, kind, self._replay.at, key, subject=subject)

    def forget(self, id_or_key: str | UUID) -> None:
        self._require_on()
        self._replay.memories[str(id_or_key)] = None

    def _use(self, found: list[StoredMemory]) -> None:
        """A rehearsal does not extend a memory's expiry."""

    def _visible(self) -> QuerySet[StoredMemory]:
        at = self._replay.at
        return recall.visible_since(at, self._run.memory_name).filter(created_at__lte=at)

    def _known(self) -> QuerySet[StoredMemory]:
        return self._visible().filter(owner=self._member)

    def _noted(self, first: int) -> dict[int, list[Recalled]]:
        run, replay = self._run, self._replay
        if replay.noted is None:
            shown = replay.positions.start - history.WINDOW, replay.positions.stop - 1
            with scope.of_member(self._member):
                notes = recollections.notes_along(run.branch, *shown)
                replay.noted = recollections.noted(notes, run.memory_name, since=replay.at)
        return {
            at: given for at, given in replay.noted.items() if first <= at <= replay.reached + 1
        }
