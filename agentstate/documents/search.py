"""A member's search of a collection."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.core import database, exact
from agentstate.core.refusals import Invalid
from agentstate.documents import audiences, vectors
from agentstate.documents.keywords import Readable
from agentstate.documents.models import Collection, Document, Passage, Search
from agentstate.documents.ranking import Ranking
from agentstate.memory import embedders

MAX_QUERY = 2000
TIMEOUT = 20  # Seconds to wait for the model to load, before keywords alone must do.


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
    member: Member, collection: str, query: str, limit: int, within: Set[int] | None = None
) -> Results:
    """`within` limits it to some of the member's audiences. Call it outside a transaction."""
    if not query.strip() or len(query) > MAX_QUERY:
        raise Invalid(f"A query is 1 to {MAX_QUERY:,} characters.", field="q")
    with scope.of_member(member):
        model, found = vectors.model(), collection_named(collection)
        # With no vectors to compare, the model may still be on its way here.
        has_vectors = model and found.documents.filter(current__model=model).exists()
    vector = _embed(query) if has_vectors else []
    with scope.of_member(member):
        readable = Readable(found, [*(audiences.of_member(member) if within is None else within)])
        for _ in range(3):  # Again if a new version has replaced a passage meanwhile.
            ids = (ranking := Ranking(readable, query)).best(vector, limit)
            passages = with_documents(Passage.objects.all()).in_bulk(ids)
            if len(passages) == len(ids) and not ranking.is_stale:
                break
    best = [passages[pk] for pk in ids if pk in passages]
    return Results(found, best, ranking.is_by_meaning(vector))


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


def _embed(query: str) -> list[float]:
    try:
        return embedders.embed(vectors.model(), [query], timeout=TIMEOUT)[0]
    except embedders.Unavailable:
        return []
