"""Keeps the index entries in step with a document. The caller holds its collection's lock."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from agentstate.core import database, terms
from agentstate.documents import keywords, vectors
from agentstate.documents.models import Document, KeywordsEntry, Passage, SignsEntry, Version

BATCH = 200

_ADD = """
WITH entry AS (
    SELECT *, %s::bigint AS organisation, %s::bigint AS collection, %s::uuid AS document,
        %s::bigint AS audience
    FROM unnest(%s::bigint[], %s::text[], %s::text[]) given (passage, words, signs)
), first AS (
    INSERT INTO documents_signsentry
        (passage_id, organisation_id, collection_id, document_id, audience_id, signs)
    SELECT passage, organisation, collection, document, audience, signs::varbit FROM entry
)
INSERT INTO documents_keywordsentry
    (passage_id, organisation_id, collection_id, document_id, audience_id, terms)
SELECT passage, organisation, collection, document, audience,
    array_to_tsvector(string_to_array(words, ' ')) FROM entry
"""
_SET_SIGNS = """
UPDATE documents_signsentry SET signs = given.signs::varbit
FROM unnest(%s::bigint[], %s::text[]) given (passage, signs) WHERE passage_id = given.passage
"""


def add(document: Document, version: Version) -> None:
    place = [document.organisation_id, document.collection_id, document.pk]
    mark, title = keywords.mark_of(document.collection_id), document.name.rpartition(".")[0]
    passages = version.passages.defer("vectors").iterator()
    while batch := [*islice(passages, BATCH)]:
        texts = (f"{title} {passage.heading} {passage.text}" for passage in batch)
        words = [" ".join([mark, *keywords.terms_in(text)]) for text in texts]
        ids = [passage.pk for passage in batch]
        database.execute(_ADD, [*place, document.own_audience_id, ids, words, _signs(batch)])


def set_signs(passages: Sequence[Passage]) -> None:
    database.execute(_SET_SIGNS, [[passage.pk for passage in passages], _signs(passages)])


def set_audience(document: Document) -> None:
    for entries in _entries(document=document):
        entries.update(audience=document.own_audience_id)


def remove(**whose: Any) -> None:
    for entries in _entries(**whose):
        entries.delete()


def _entries(**whose: Any) -> list[Any]:
    terms.search_for(terms.EVERYTHING)
    return [SignsEntry.objects.filter(**whose), KeywordsEntry.objects.filter(**whose)]


def _signs(passages: Sequence[Passage]) -> list[str | None]:
    return [vectors.as_bits(bytes(p.signs)) if p.signs else None for p in passages]
