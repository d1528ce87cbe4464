"""Keeps the index entries in step with a document. The caller holds its collection's lock."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from agentstate.core import database, terms
from agentstate.documents import keywords
from agentstate.documents.models import Document, KeywordsEntry, Passage, SignsEntry, Version

BATCH = 32  # Passages, whose signs fit one row that is not moved out of line.

_ADD_KEYWORDS = """
INSERT INTO documents_keywordsentry
    (organisation_id, collection_id, document_id, audience_id, passage_id, terms)
SELECT %(organisation_id)s, %(collection_id)s, %(document_id)s, %(audience_id)s, passage,
    array_to_tsvector(string_to_array(words, ' '))
FROM unnest(%(passages)s::bigint[], %(words)s::text[]) given (passage, words)
"""


def add(document: Document, version: Version) -> None:
    mark, title = keywords.mark_of(document.collection_id), document.name.rpartition(".")[0]
    passages = version.passages.defer("vectors").order_by("number").iterator()
    while batch := [*islice(passages, BATCH)]:
        texts = (f"{title} {passage.heading} {passage.text}" for passage in batch)
        words = [" ".join([mark, *keywords.terms_in(text)]) for text in texts]
        given = {"passages": [passage.pk for passage in batch], "words": words}
        database.execute(_ADD_KEYWORDS, _place_of(document) | given)
        SignsEntry.objects.create(
            **_place_of(document),
            **_signs_of(batch, version.model if batch[0].number <= version.embedded else ""),
            first_number=batch[0].number,
            passage_ids=b"".join(passage.pk.to_bytes(8) for passage in batch),
        )


def set_signs(document: Document, batch: Sequence[Passage], model: str) -> None:
    """For one `BATCH` of the current version's passages."""
    entry = SignsEntry.objects.filter(document=document, first_number=batch[0].number)
    entry.update(**_signs_of(batch, model))


def set_audience(document: Document) -> None:
    for entries in _entries(document=document):
        entries.update(audience=document.own_audience_id)


def remove(**whose: Any) -> None:
    for entries in _entries(**whose):
        entries.delete()


def _entries(**whose: Any) -> list[Any]:
    terms.search_for(terms.EVERYTHING)
    return [SignsEntry.objects.filter(**whose), KeywordsEntry.objects.filter(**whose)]


def _place_of(document: Document) -> dict[str, Any]:
    ids = {"organisation_id": document.organisation_id, "collection_id": document.collection_id}
    return ids | {"document_id": document.pk, "audience_id": document.own_audience_id}


def _signs_of(batch: Sequence[Passage], model: str) -> dict[str, Any]:
    return {"model": model, "signs": b"".join(passage.signs or b"" for passage in batch)}
