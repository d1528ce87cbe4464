"""Gives snippets their vectors, in the background, and new ones when the model changes."""

import json
from uuid import UUID

from django.conf import settings
from django.core.cache import cache
from django.db import connection

from agentstate.accounts import scope
from agentstate.core import prepared
from agentstate.memory import embedders, snippets
from agentstate.memory.models import Snippet

BATCH = 32
TIMEOUT = 120
AWAY = "-"  # In place of a model, while a turn's text is in cold storage.
_PROBLEM = "embedding-problem"

_MODELS = """
WITH RECURSIVE found(model) AS (
    SELECT min(model) FROM memory_snippet
    UNION ALL SELECT (SELECT min(model) FROM memory_snippet WHERE model > found.model)
    FROM found WHERE model IS NOT NULL
) SELECT model FROM found WHERE model IS NOT NULL
"""
_STORE = """
UPDATE memory_snippet SET model = %s, vector = made.vector
FROM json_populate_recordset(NULL::memory_snippet, %s) made WHERE memory_snippet.id IN (
    SELECT id FROM memory_snippet WHERE id = made.id FOR NO KEY UPDATE SKIP LOCKED
)
"""
_STORE_FOR_TURN = """
UPDATE memory_snippet SET model = $3, vector = $4 WHERE id IN (
    SELECT id FROM memory_snippet
    WHERE run_id = $1 AND NOT is_reply AND start = 0 AND "end" = $2 AND model = ''
    FOR NO KEY UPDATE SKIP LOCKED
)
"""


def problem() -> str:
    """Why recall goes by keywords alone, if it does."""
    if not settings.AGENTSTATE_EMBEDDINGS:
        return "It is turned off."
    with scope.everywhere():
        return str(cache.get(_PROBLEM, ""))


def report(cause: str) -> None:
    if cause != problem():
        with scope.everywhere():
            cache.set(_PROBLEM, cause, timeout=4 * embedders.REST)


def keep_for_message(run_id: UUID, message: str, vector: list[float]) -> None:
    """A message was embedded to recall by it. If it is one snippet, that needs no second go."""
    model = settings.AGENTSTATE_EMBEDDINGS
    prepared.write(_STORE_FOR_TURN, run_id, len(message), model, str(vector))


def fill() -> None:
    """Embed new snippets, then those of another model, whose old vectors serve until then."""
    while (model := settings.AGENTSTATE_EMBEDDINGS) and (batch := _next_batch(model)):
        try:
            made = embedders.embed(model, list(batch.values()), timeout=TIMEOUT)
        except embedders.Unavailable as error:
            report(str(error))
            return
        rows = [{"id": pk, "vector": str(vector)} for pk, vector in zip(batch, made, strict=True)]
        with scope.everywhere(), connection.cursor() as cursor:
            stored = cursor.execute(_STORE, [model, json.dumps(rows)]).rowcount
        report("")
        if not stored:  # Others hold them for now.
            return


def _next_batch(model: str) -> dict[int, str]:
    with scope.everywhere(), connection.cursor() as cursor:
        for other in [name for (name,) in cursor.execute(_MODELS) if name not in {model, AWAY}]:
            waiting = Snippet.objects.filter(model=other).defer("vector", "terms").order_by("-pk")
            while found := list(waiting[:BATCH]):
                texts = snippets.texts(found)
                away = [one.pk for one in found if not texts.get(one.pk, "").strip()]
                Snippet.objects.filter(pk__in=away).update(model=AWAY, vector=None)
                if len(away) < len(found):
                    return {pk: text for pk, text in texts.items() if pk not in away}
    return {}
