"""Finding what bears on a query among a member's memories and past turns. No model writes here."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from uuid import UUID

import numpy as np
from django.conf import settings
from django.db import connection
from django.db.models import Q, QuerySet

from accounts import clock, scope
from accounts.errors import Invalid
from accounts.models import Member
from memory import dates, embedders, memories, ranking, snippets, vectors
from memory.models import CURRENT, Memory, Shelf, Snippet
from memory.scanning import MAX_WORDS, Scan

MAX_QUERY = 2000
PATIENCE = 3  # Seconds to wait for the query's vector before keywords alone must do.


@dataclass(frozen=True)
class Recalled:
    """A memory, or a stretch of a past turn."""

    text: str
    kind: str  # A memory's, or else "said" by the user or "answered" by an agent.
    at: datetime
    key: str = ""
    id: UUID | None = None
    subject: str = "user"
    conversation_id: UUID | None = None
    checkpoint_id: int | None = None
    score: float = 0
    snippet_id: int | None = None

    @classmethod
    def of(cls, memory: Memory, score: float = 0) -> "Recalled":
        where = (memory.subject, memory.conversation_id, memory.checkpoint_id)
        return cls(memory.text, memory.kind, memory.said_at, memory.key, memory.pk, *where, score)

    @property
    def tokens(self) -> int:
        return 20 + len(self.text.encode("utf-8", "replace")) // 3


class Search:
    """Make it outside any transaction where you can: a query's vector may take a request."""

    def __init__(self, member: Member, query: str, shelves: Sequence[Shelf]) -> None:
        if not query.strip() or len(query) > MAX_QUERY:
            raise Invalid(f"A query is 1 to {MAX_QUERY:,} characters.", field="q")
        self.member, self.query, self.by_meaning = member, query, True
        scan, words = Scan(member, shelves), snippets.stems(query)[:MAX_WORDS]
        with ThreadPoolExecutor(1) as thread:
            # The two scans run side by side, unless that would hold a second connection.
            aside = None if connection.in_atomic_block else thread.submit(self._similarities, scan)
            with scope.of_member(member):
                self._rows, now = scan.words(words), clock.now()
            similarities = aside.result() if aside else self._similarities(scan)
        self._scores = self._relevance = np.zeros(0)
        if len(self._rows):
            self._rows, self._scores, self._relevance = ranking.rank(
                self._rows, similarities, len(words), dates.periods(query, now)
            )

    def best(
        self,
        limit: int,
        *,
        among: QuerySet[Memory] | None = None,
        turns: bool = True,
        outside: Collection[int] = (),
        relevance: float = ranking.RELATED,
    ) -> list[Recalled]:
        """Of the memories `among`, and of the turns that are not on the branches `outside`."""
        branches = self._rows["branch"]
        wanted = np.where(branches == 0, among is not None, turns & ~np.isin(branches, [*outside]))
        chosen = wanted & (self._relevance >= relevance)
        ids, scores = self._rows["id"][chosen], self._scores[chosen]
        scored = zip(map(int, ids), map(float, scores), strict=True)
        with scope.of_member(self.member):
            return list(islice(_distinct(_read(scored, among, 2 * limit)), limit))

    def _similarities(self, scan: Scan) -> list[np.ndarray]:
        model = settings.AGENTSTATE_EMBEDDINGS
        try:
            made = {model: self._embed(model)} if model else {}
        except embedders.Unavailable as error:
            vectors.report(str(error))
            made = {}
        self.by_meaning = bool(made)
        if not model:
            return []
        with scope.of_member(self.member):
            found, others = scan.similarities(made)
        for other in others:  # The model has changed, and not all is embedded anew.
            with suppress(embedders.Unavailable):
                vector = self._embed(other)
                with scope.of_member(self.member):
                    found += scan.similarities({other: vector})[0]
        return found

    def _embed(self, model: str) -> list[float]:
        return embedders.embed(model, [self.query], patience=PATIENCE)[0]


def visible_to(agent: str | None = None) -> QuerySet[Memory]:
    """In a member's scope: their own, the organisation's, and this agent's or any agent's."""
    return Memory.objects.filter(CURRENT, Q() if agent is None else Q(agent__in=["", agent]))


def search(
    member: Member,
    query: str,
    *,
    limit: int = 10,
    tokens: int | None = None,
    agent: str | None = None,
    shelves: Sequence[Shelf] = (Shelf.MEMORY, Shelf.TURN),
) -> tuple[list[Recalled], bool]:
    """The hits, and whether meaning had a part in finding them."""
    looked = Search(member, query, shelves)
    found = looked.best(limit, among=visible_to(agent))
    found = within(tokens, found) if tokens else found
    with scope.of_member(member):
        mark_used(found)
    return found, looked.by_meaning


def within(tokens: int, ranked: Iterable[Recalled]) -> list[Recalled]:
    kept = []
    for one in ranked:
        if one.tokens <= tokens:
            kept.append(one)
            tokens -= one.tokens
    return kept


def mark_used(found: Sequence[Recalled]) -> None:
    ids = [one.id for one in found if one.id]
    memories.use(list(Memory.objects.filter(pk__in=ids, slides_by__isnull=False)))


def of_turns(found: Sequence[Snippet], scores: dict[int, float]) -> dict[int, Recalled]:
    texts = snippets.texts(found)
    return {
        one.pk: Recalled(
            texts[one.pk],
            "answered" if one.is_reply else "said",
            one.at,
            conversation_id=one.conversation_id,
            checkpoint_id=one.checkpoint_id,
            score=scores.get(one.pk, 0),
            snippet_id=one.pk,
        )
        for one in found
        if one.pk in texts
    }


def _read(
    scored: Iterator[tuple[int, float]], among: QuerySet[Memory] | None, size: int
) -> Iterator[Recalled]:
    while scores := dict(islice(scored, size)):
        found = list(Snippet.objects.filter(pk__in=scores).defer("vector", "terms"))
        hits = of_turns([one for one in found if not one.memory_id], scores)
        if among is not None:
            known = among.in_bulk([one.memory_id for one in found if one.memory_id])
            for one in found:
                if one.memory_id in known:
                    hits[one.pk] = Recalled.of(known[one.memory_id], scores[one.pk])
        yield from (hits[pk] for pk in scores if pk in hits)


def _distinct(ranked: Iterable[Recalled]) -> Iterator[Recalled]:
    """Each memory and each turn once, by its best snippet."""
    seen = set()
    for one in ranked:
        if (name := one.id or one.checkpoint_id) not in seen:
            seen.add(name)
            yield one
