"""Finds the passages that answer a question, by meaning and by words, among a member's own.

Every readable passage is compared with the question by its signs. The nearest, and those with
the best keywords, are then scored in full. An approximate index over everyone's passages would
miss most of those of a member who may read few.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from django.db.models import Exists, OuterRef, QuerySet
from numpy.typing import NDArray

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.core import database, exact, planner
from agentstate.core.refusals import Invalid
from agentstate.documents import audiences, keywords, vectors
from agentstate.documents.keywords import KeywordQuery, Readable
from agentstate.documents.models import Collection, Document, Passage, Search
from agentstate.memory import embedders

MAX_QUERY = 2000
TIMEOUT = 20  # Seconds to wait for the model to load, before keywords alone must do.
BY_SIGNS, BY_KEYWORDS = 400, 200  # How many passages each way puts forward.
RELEVANT = 0.3  # The lowest score of a result: its similarity, plus its share of the keywords.
RELEVANT_BY_KEYWORDS = 0.15  # The same, for a passage that has no vectors to compare.
NO_SIGNS = 2**16 - 1

# A passage's id and its distance share one number, since each aggregate costs much of the scan.
_SCAN = f"""
SELECT string_agg(int8send(passage_id << 16 | CASE WHEN length(signs) = %(length)s
    THEN bit_count(signs # %(signs)s::varbit) ELSE {NO_SIGNS} END), '')
FROM documents_signsentry WHERE {Readable.CONDITION}
"""
_VECTORS = """
SELECT passage.id, vectors FROM documents_passage passage
WHERE id = ANY (%s::bigint[]) AND vectors IS NOT NULL
    AND (SELECT model FROM documents_version WHERE id = version_id) = %s
"""


class NoSuchCollection(Invalid):
    def __init__(self, name: str) -> None:
        sentence = f"There is no collection called {name}, or none that is open to you."
        super().__init__(sentence, field="collection")


@dataclass(frozen=True)
class Results:
    collection: Collection
    passages: list[Passage]
    by_meaning: bool  # False if some passages, or all, were searched only by their words.


def find(
    member: Member, collection: str, query: str, limit: int, within: Iterable[int] | None = None
) -> Results:
    """`within` limits it to some of the member's audiences. Call it outside a transaction."""
    if not query.strip() or len(query) > MAX_QUERY:
        raise Invalid(f"A query is 1 to {MAX_QUERY:,} characters.", field="q")
    vector: list[float] = []
    if vectors.model():
        with suppress(embedders.Unavailable):
            (vector,) = embedders.embed(vectors.model(), [query], timeout=TIMEOUT)
    with scope.of_member(member):
        found = collection_named(collection)
        readable = Readable(found, [*(audiences.of_member(member) if within is None else within)])
        for _ in range(3):  # Again if a new version has replaced a passage meanwhile.
            ids, by_meaning = _ranked(readable, query, vector)
            passages = with_documents(Passage.objects.all()).in_bulk(best := ids[:limit])
            if len(passages) == len(best):
                break
    return Results(found, [passages[pk] for pk in best if pk in passages], by_meaning)


def find_and_record(member: Member, collection: str, query: str, limit: int) -> Results:
    """A member's own search, by a page or the API. An agent's is on the record as its call."""
    results = find(member, collection, query, limit)
    with scope.of_organisation(member.organisation_id):
        count(results)
        content = {"query": query, "passages": [*map(reference, results.passages)]}
        about: dict[str, Any] = {"actor": member, "user_id": member.pk, "content": content}
        facts = {"collection": collection}
        record("documents.searched", member.organisation_id, facts=facts, **about)
    return results


def count(results: Results, call_id: Any = None) -> None:
    """Needs the organisation's scope."""
    database.execute(
        f"INSERT INTO {Search._meta.db_table} (organisation_id, collection_id, call_id, found) "
        "SELECT organisation_id, id, %s, %s FROM documents_collection WHERE id = %s FOR KEY SHARE "
        "ON CONFLICT DO NOTHING",
        [call_id, len(results.passages), results.collection.pk],
    )


def collection_named(name: str) -> Collection:
    if collection := Collection.objects.filter(name=exact.clean(name)).first():
        return collection
    raise NoSuchCollection(name[:100])


def filled_collections() -> QuerySet[Collection]:
    """Those with a document that the scope shows. The name of another could give it away."""
    return Collection.objects.filter(Exists(Document.objects.filter(collection=OuterRef("pk"))))


def with_documents(passages: QuerySet[Passage]) -> QuerySet[Passage]:
    return passages.select_related("version__document").defer("vectors", "signs")


def reference(passage: Passage) -> dict[str, Any]:
    """Says which passage it is, and nothing of what it says."""
    version = passage.version
    return {"document": version.document.name, "version": version.number, "passage": passage.number}


def _ranked(readable: Readable, query: str, vector: list[float]) -> tuple[list[int], bool]:
    """The relevant passages' ids, best first, and whether all were searched by meaning."""
    ids, distances = _scan(readable, vector)
    if not len(ids):
        return [], bool(vector)
    words = KeywordQuery(query, readable, ids)
    nearest = np.argpartition(distances, min(BY_SIGNS, len(ids) - 1))[:BY_SIGNS]
    nearest = nearest[distances[nearest] != NO_SIGNS]
    candidates = np.union1d(ids[nearest], words.best(BY_KEYWORDS))
    by_words, by_meaning = words.scores(candidates.tolist()), _similarities(candidates, vector)
    has_none = np.isnan(by_meaning)
    scores = by_words + np.where(has_none, RELEVANT - RELEVANT_BY_KEYWORDS, by_meaning)
    order = np.argsort(-scores, kind="stable")
    is_whole = not (has_none.any() or (distances == NO_SIGNS).any())
    return candidates[order][scores[order] >= RELEVANT].tolist(), is_whole


def _scan(readable: Readable, vector: list[float]) -> tuple[NDArray, NDArray]:
    """Every readable passage's id, in order, and in how many signs it differs from the query."""
    signs = vectors.signs_of(vector)
    wanted = {"signs": vectors.as_bits(signs), "length": 8 * len(signs)}
    ((packed,),) = database.fetch_all(_SCAN, readable.parameters | wanted, binary=True)
    return np.divmod(np.sort(np.frombuffer(packed or b"", ">i8").astype(np.int64)), 2**16)


def _similarities(ids: NDArray, vector: list[float]) -> NDArray:
    """NaN for a passage that the model has not embedded yet."""
    similarities = np.full(len(ids), np.nan)
    if not vector:
        return similarities
    with planner.ruling_out("seqscan"):
        wanted = [keywords.as_array(ids.tolist()), vectors.model()]
        rows: dict[int, bytes] = dict(database.fetch_all(_VECTORS, wanted, binary=True))
    if rows:
        similarities[np.searchsorted(ids, [*rows])] = vectors.similarities(vector, [*rows.values()])
    return similarities
