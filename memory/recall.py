"""Finding what bears on a query among a member's memories and past turns. No model writes here."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain, islice
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from django.conf import settings
from django.db import connection
from django.db.models import F, Q, QuerySet
from django.utils.functional import cached_property

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import branches
from agentstate.core import clock, database
from agentstate.core.refusals import Invalid
from agentstate.core.tokens import estimate
from agentstate.memory import (
    dates,
    embedders,
    keeping,
    loading,
    memories,
    ranking,
    reranking,
    snippets,
    vectors,
)
from agentstate.memory.models import CURRENT, Memory, Shelf
from agentstate.memory.ranking import Similarities
from agentstate.memory.scanning import MAX_WORDS, Scan

MAX_QUERY = 2000
TIMEOUT = 3  # Seconds to wait for the query's vector before keywords alone must do.

_threads = ThreadPoolExecutor(64, thread_name_prefix="recall")
_TURNS = """
SELECT s.id, s.is_reply, s.at, s.conversation_id, s.checkpoint_id, s.start, s."end", c.payload
FROM memory_snippet s JOIN conversations_checkpoint c ON c.id = s.checkpoint_id
WHERE s.id = ANY (%(ids)s::bigint[]) AND (%(even_outdated)s OR NOT s.outdated)
    AND (%(names)s::text[] IS NULL OR s.kept_to = ANY (%(names)s::text[])) ORDER BY s.at
"""
_PLACES = """
SELECT id, branch_id, position,
    CASE WHEN model = %s AND vector_dims(vector) = %s THEN vector::real[] END
FROM memory_snippet WHERE id = ANY (%s::bigint[])
"""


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
    slides: bool = field(default=False, repr=False, compare=False)  # Internal: see `mark_used`.

    @classmethod
    def of(cls, memory: Memory) -> "Recalled":
        where = (memory.subject, memory.conversation_id, memory.checkpoint_id)
        what = (memory.text, memory.kind, memory.said_at, memory.key, memory.pk)
        return cls(*what, *where, slides=bool(memory.slides_by))

    @property
    def tokens(self) -> int:
        return 20 + estimate(self.text)


class Results(NamedTuple):
    found: list[Recalled]
    by_meaning: bool
    is_reranked: bool


class _Candidate(NamedTuple):
    snippet_id: int
    score: float
    is_turn: bool


class MemoryQuery:
    """Ranks a member's memories and turns for one query.

    Embedding may make a network request, so create it outside any transaction. Turns of the
    conversation `outside` are left out. If `gist` is given, it is embedded instead of the query.
    """

    def __init__(
        self,
        member: Member,
        query: str,
        shelves: Sequence[Shelf],
        agent: str | None = None,
        outside: UUID | None = None,
        gist: str = "",
    ) -> None:
        if not query.strip() or len(query) > MAX_QUERY:
            raise Invalid(f"A query is 1 to {MAX_QUERY:,} characters.", field="q")
        self.member, self.query, self.gist = member, query, gist or query
        self.vector: list[float] | None = None  # By the usual model.
        self.other_models: set[str] = set()  # That the member's snippets were embedded by.
        self._agent, self._scan = agent, Scan(member, shelves)
        # The two scans run side by side, unless that would hold a second connection.
        self._aside = None if connection.in_atomic_block else _threads.submit(self._similarities)
        with scope.of_member(member, atomic=False):
            self._outside = branches.ids_in(outside) if outside else []
            self._words = self._scan.words(snippets.stems(query, is_query=True)[:MAX_WORDS])
            self._periods = dates.periods(query, clock.now)

    @cached_property
    def _ranked(self) -> ranking.Ranked:
        """Waits for the query's vector. Until then the caller is free to do other work."""
        similarities = self._aside.result() if self._aside else self._similarities()
        return ranking.rank(self._words, similarities, self._periods)

    @property
    def by_meaning(self) -> bool:
        return self._ranked is not None and self.vector is not None  # Ranking waits for it.

    @property
    def has_memories(self) -> bool:
        return bool((self._ranked.branch == 0).any())

    def best(
        self,
        limit: int,
        *,
        among: QuerySet[Memory] | None = None,
        turns: bool = True,
        relevance: float = ranking.RELATED,
    ) -> list[Recalled]:
        """The best matches among the memories in `among` and, with `turns`, the past turns."""
        ids, on, scores, relevances = self._ranked
        wanted = np.where(on == 0, among is not None, turns & ~np.isin(on, [*self._outside]))
        chosen = np.flatnonzero(wanted & (relevances >= relevance))
        ranked = (
            _Candidate(int(ids[n]), float(scores[n]), bool(on[n]))
            for n in chosen[np.argsort(-scores[chosen])]
        )
        batches = (
            self._read(batch, among) for batch in iter(lambda: [*islice(ranked, 2 * limit)], [])
        )
        return [*islice(_distinct(chain.from_iterable(batches)), limit)]

    def reranked(
        self, found: list[Recalled], until: datetime | None = None
    ) -> list[Recalled] | None:
        """Rerank the turns, and leave the memories where they are.

        None if reranking is not possible.
        """
        wanted = sum(not hit.id for hit in found)
        if not (0 < wanted < reranking.CANDIDATES and reranking.can_read(self.query)):
            return None
        turns = [hit for hit in self.best(reranking.CANDIDATES) if not until or hit.at <= until]
        if len(turns) <= wanted:
            return None
        with scope.of_member(self.member):
            model = settings.AGENTSTATE_EMBEDDINGS, len(self.vector or [])
            rows = database.fetch_all(_PLACES, [*model, [turn.snippet_id for turn in turns]])
        places = {pk: place for pk, *place in rows}
        if any(turn.snippet_id not in places for turn in turns):  # One has just been forgotten.
            return None
        described = [
            reranking.Turn(turn.text, turn.score, *places[turn.snippet_id]) for turn in turns
        ]
        try:
            best = (turns[n] for n in reranking.order(self.query, self.vector, described))
        except loading.Unavailable:
            return None
        return [hit if hit.id else replace(next(best), score=hit.score) for hit in found]

    def _read(self, batch: list[_Candidate], among: QuerySet[Memory] | None) -> list[Recalled]:
        with scope.of_member(self.member, atomic=False):
            hits = of_turns([hit.snippet_id for hit in batch if hit.is_turn], self._agent)
            if among is not None and (ids := [hit.snippet_id for hit in batch if not hit.is_turn]):
                known = among.annotate(snippet_id=F("snippets")).filter(snippet_id__in=ids)
                hits += map(_with_its_snippet, known)
        by_id = {hit.snippet_id: hit for hit in hits}
        return [replace(by_id[pk], score=score) for pk, score, _ in batch if pk in by_id]

    def _similarities(self) -> list[Similarities]:
        if not (model := settings.AGENTSTATE_EMBEDDINGS):
            return []
        try:
            vector = self.vector = self._embed(model)
        except embedders.Unavailable as error:
            vectors.report(str(error))
            vector = [0.0]  # It matches nothing, but the scan still names the other models.
        with scope.of_member(self.member, atomic=False):
            first, self.other_models = self._scan.similarities(model, vector)
        found = [first]
        for other in self.other_models:  # The multilingual one, or one that is being replaced.
            with suppress(embedders.Unavailable):
                vector = self._embed(other)
                with scope.of_member(self.member, atomic=False):
                    found.append(self._scan.similarities(other, vector)[0])
        return found

    def _embed(self, model: str) -> list[float]:
        return embedders.embed(model, [self.gist], timeout=TIMEOUT)[0]


def visible_to(agent: str | None = None) -> QuerySet[Memory]:
    """The current memories that an agent, or any agent, may be given. Needs the member's scope."""
    return Memory.objects.filter(CURRENT, keeping.known_to(agent))


def visible_since(moment: datetime, agent: str) -> QuerySet[Memory]:
    """The memories that were current at `moment` or since. Forgotten memories are gone."""
    ended = Q(superseded_at__lte=moment) | Q(expires_at__lte=moment)
    return Memory.objects.filter(keeping.known_to(agent)).exclude(ended)


def not_for(member: Member) -> Q:
    """A filter for memories to withhold.

    No agent gets the organisation's memories for a customer.
    """
    return Q(owner=None, agent="") if member.is_customer else Q()


def search(
    member: Member,
    query: str,
    *,
    limit: int = 10,
    tokens: int | None = None,
    agent: str | None = None,
    shelves: Sequence[Shelf] = (Shelf.MEMORY, Shelf.TURN),
    hidden: Q | None = None,
    rerank: bool = True,
) -> Results:
    memory_query = MemoryQuery(member, query, shelves, agent)
    known = visible_to(agent).exclude(not_for(member)).exclude(hidden or Q())
    found = [*memory_query.best(limit, among=known if memory_query.has_memories else None)]
    found = (reranked := memory_query.reranked(found) if rerank else None) or found
    found = within(tokens, found) if tokens else found
    mark_used(member, found)
    return Results(found, memory_query.by_meaning, bool(reranked))


def within(tokens: int, ranked: Iterable[Recalled]) -> list[Recalled]:
    kept = []
    for hit in ranked:
        if hit.tokens <= tokens:
            kept.append(hit)
            tokens -= hit.tokens
    return kept


def mark_used(member: Member, found: Sequence[Recalled]) -> None:
    if ids := [hit.id for hit in found if hit.id and hit.slides]:
        with scope.of_member(member):
            memories.use(list(Memory.objects.filter(pk__in=ids)))


def of_turns(
    ids: Collection[int], agent: str | None, *, even_outdated: bool = False
) -> list[Recalled]:
    """The past turns behind these snippet ids, oldest first, except those in cold storage."""
    if not ids:
        return []
    names = None if agent is None else keeping.names_read_by(agent)
    parameters = {"ids": [*ids], "even_outdated": even_outdated, "names": names}
    return [*map(_turn, database.fetch_all(_TURNS, parameters))]


def _turn(row: database.Row) -> Recalled:
    pk, is_reply, at, conversation_id, checkpoint_id, start, end, payload = row
    return Recalled(
        snippets.of_turn(payload, start, end),
        "answered" if is_reply else "said",
        at,
        conversation_id=conversation_id,
        checkpoint_id=checkpoint_id,
        snippet_id=pk,
    )


def _with_its_snippet(memory: Any) -> Recalled:
    return replace(Recalled.of(memory), snippet_id=memory.snippet_id)


def _distinct(ranked: Iterable[Recalled]) -> Iterator[Recalled]:
    """Yield each memory and each turn once, at the rank of its best snippet."""
    seen = set()
    for hit in ranked:
        if (name := hit.id or hit.checkpoint_id) not in seen:
            seen.add(name)
            yield hit
