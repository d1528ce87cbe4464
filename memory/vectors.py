"""Gives snippets their vectors, in the background, and new ones when the model changes."""

from uuid import UUID

from django.conf import settings
from django.core.cache import cache

from agentstate.accounts import scope
from agentstate.core import database
from agentstate.core.connections import prepared_statements
from agentstate.memory import embedders, languages, loading, snippets
from agentstate.memory.models import Snippet

BATCH = 32
TIMEOUT = 120
AWAY = "-"  # In place of a model, while a turn's text is in cold storage.
_PROBLEM = "embedding-problem"

Batch = dict[Snippet, str]  # With their texts.
Owner = tuple[int, int | None]  # The organisation, and the member if there is one.

_MODELS = """
WITH RECURSIVE found(model) AS (
    SELECT min(model) FROM memory_snippet
    UNION ALL SELECT (SELECT min(model) FROM memory_snippet WHERE model > found.model)
    FROM found WHERE model IS NOT NULL
) SELECT model FROM found WHERE model IS NOT NULL
"""
_STORE = """
UPDATE memory_snippet SET model = %s, vector = made.vector::vector
FROM unnest(%s::bigint[], %s::text[]) made (id, vector) WHERE memory_snippet.id IN (
    SELECT id FROM memory_snippet WHERE id = made.id FOR NO KEY UPDATE SKIP LOCKED
) RETURNING made.id
"""
_STORE_FOR_TURN = """
UPDATE memory_snippet SET model = %s, vector = %s WHERE id IN (
    SELECT id FROM memory_snippet
    WHERE run_id = %s AND NOT is_reply AND start = 0 AND "end" = %s AND model = ''
    FOR NO KEY UPDATE SKIP LOCKED
)
"""


def problem() -> str:
    """Why recall goes by keywords alone, if it does."""
    if not settings.AGENTSTATE_EMBEDDINGS:
        return "It is turned off."
    with scope.everywhere(atomic=False):
        return str(cache.get(_PROBLEM, ""))


def report(cause: str) -> None:
    if cause != problem():
        with scope.everywhere():
            cache.set(_PROBLEM, cause, timeout=4 * loading.REST)


def keep_for_message(run_id: UUID, first_piece: str, vector: list[float]) -> None:
    """Store the vector that recall already made for a message, so that it is not embedded twice."""
    if embedders.model_for([first_piece]) == settings.AGENTSTATE_EMBEDDINGS:
        made = settings.AGENTSTATE_EMBEDDINGS, embedders.as_text(vector)
        database.execute(_STORE_FOR_TURN, [*made, run_id, len(first_piece)])


def fill() -> None:
    """Embed new snippets, then those of another model, whose old vectors serve until then."""
    done, stored = {AWAY}, 0
    while settings.AGENTSTATE_EMBEDDINGS and (batch := _next_batch(but_for=done)):
        try:
            stored += (count := _embed_each_by_its_model(batch))
        except embedders.Unavailable as error:
            report(str(error))
            return
        if not count or len(batch) < BATCH:  # Others hold the rest, or a trickle can gather first.
            done |= {snippet.model for snippet in batch}
    if stored:
        report("")


def _embed_each_by_its_model(batch: Batch) -> int:
    usual, multilingual = (
        settings.AGENTSTATE_EMBEDDINGS,
        settings.AGENTSTATE_MULTILINGUAL_EMBEDDINGS,
    )
    owners = _in_other_languages(batch) if multilingual not in {"", usual} else set()
    theirs = {snippet: text for snippet, text in batch.items() if _owner(snippet) in owners}
    others = {snippet: text for snippet, text in batch.items() if snippet not in theirs}
    return _embed(usual, others) + _embed_with_fallback(multilingual, theirs)


def _embed_with_fallback(model: str, batch: Batch) -> int:
    """Embed a batch. If the model fails, use the default model for now, so that nothing
    is blocked."""
    try:
        return _embed(model, batch)
    except embedders.Unavailable:
        stand_in = settings.AGENTSTATE_EMBEDDINGS + embedders.OUTGROWN
        _embed(stand_in, {snippet: text for snippet, text in batch.items() if not snippet.model})
        raise


def _embed(model: str, batch: Batch) -> int:
    if not batch:
        return 0
    made = embedders.embed(model, [*batch.values()], timeout=TIMEOUT)
    with scope.everywhere(atomic=False):
        ids, vectors = [snippet.pk for snippet in batch], [*map(embedders.as_text, made)]
        return len(database.fetch_all(_STORE, [model, ids, vectors]))


def _in_other_languages(batch: Batch) -> set[Owner]:
    """The owners in the batch who have written in a language other than English.

    All their snippets go to the multilingual model, because two models' similarities cannot be
    compared and a question may come in either language.
    """
    usual, found = settings.AGENTSTATE_EMBEDDINGS, set()
    signs = {settings.AGENTSTATE_MULTILINGUAL_EMBEDDINGS, usual + embedders.OUTGROWN}
    with scope.everywhere(), prepared_statements():
        for owner in {*map(_owner, batch)}:
            theirs = Snippet.objects.filter(organisation=owner[0], owner=owner[1])
            if any(
                languages.is_foreign(text)
                for snippet, text in batch.items()
                if _owner(snippet) == owner
            ):
                free = theirs.filter(model=usual).select_for_update(skip_locked=True, no_key=True)
                theirs.filter(pk__in=free.values("pk")).update(model=usual + embedders.OUTGROWN)
                found.add(owner)
                continue
            embedded = theirs.filter(vector__isnull=False).order_by("shelf", "at")
            if embedded.values_list("model", flat=True).first() in signs:
                found.add(owner)
    return found


def _owner(snippet: Snippet) -> Owner:
    return snippet.organisation_id, snippet.owner_id


def _next_batch(but_for: set[str]) -> Batch:
    current = {settings.AGENTSTATE_EMBEDDINGS, settings.AGENTSTATE_MULTILINGUAL_EMBEDDINGS} - {""}
    with scope.everywhere(atomic=False):
        for other in [
            name for (name,) in database.fetch_all(_MODELS) if name not in current | but_for
        ]:
            waiting = Snippet.objects.filter(model=other).defer("vector", "terms").order_by("-pk")
            while found := list(waiting[:BATCH]):
                texts = snippets.texts(found)
                away = [snippet.pk for snippet in found if not texts.get(snippet.pk, "").strip()]
                Snippet.objects.filter(pk__in=away).update(model=AWAY, vector=None)
                if len(away) < len(found):
                    return {
                        snippet: texts[snippet.pk] for snippet in found if snippet.pk not in away
                    }
    return {}
