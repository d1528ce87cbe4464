"""Ranks the passages that a member may read, by meaning and by words.

All are compared with the question by their signs. The nearest, and those with its rarer words,
are scored in full. An approximate index over everyone's passages would miss most of those of a
member who may read few.
"""

import numpy as np
from numpy.typing import NDArray

from agentstate.core import database, planner
from agentstate.documents import keywords, vectors
from agentstate.documents.keywords import KeywordQuery, Readable

NEAREST = 2000  # By their signs' distances.
SCORED = 160  # In full: this many by meaning, and this many by meaning and words together.
RELEVANT = 0.3  # The lowest score of a result: its similarity, plus its share of the keywords.
WITHOUT_VECTORS = 0.15  # The similarity that a passage counts as having until it is embedded.

_SCAN = f"""
SELECT string_agg(passage_ids, '') FILTER (WHERE model = %(model)s),
    string_agg(signs, '') FILTER (WHERE model = %(model)s),
    string_agg(passage_ids, '') FILTER (WHERE model <> %(model)s)
FROM documents_signsentry WHERE {Readable.CONDITION}
"""
_VECTORS = "SELECT id, vectors FROM documents_passage WHERE id = ANY (%s::bigint[])"


class Ranking:
    """Needs the member's transaction."""

    def __init__(self, readable: Readable, query: str) -> None:
        wanted = readable.parameters | {"model": vectors.model() or "none"}
        ((embedded, self._signs, others),) = database.fetch_all(_SCAN, wanted, binary=True)
        self._embedded, self._others = (
            np.frombuffer(ids or b"", ">i8").astype(np.int64) for ids in (embedded, others)
        )
        every_id = np.sort(np.concatenate([self._embedded, self._others]), kind="stable")
        self._words = KeywordQuery(query, readable, every_id) if len(every_id) else None
        self.is_stale = False  # A passage that it had found was replaced before it was scored.

    def is_by_meaning(self, vector: list[float]) -> bool:
        """False if any passage is searched only by its words."""
        return not len(self._others) and (self._fits(vector) or not len(self._embedded))

    def best(self, vector: list[float], limit: int) -> list[int]:
        """The ids of the most relevant passages, best first."""
        if not self._words:
            return []
        by_words = self._words.found()
        rough = self._estimates(vector, np.array([*by_words], np.int64))
        both = {pk: rough.get(pk, WITHOUT_VECTORS) + score for pk, score in by_words.items()}
        ids = sorted({*_highest(rough), *_highest(both)})
        exact = self._similarities(vector, [pk for pk in ids if pk in rough])
        self.is_stale = any(pk in rough and pk not in exact for pk in ids)
        scores = self._words.scores(ids) + [exact.get(pk, WITHOUT_VECTORS) for pk in ids]
        order = np.argsort(-scores, kind="stable")[:limit]
        return [ids[at] for at in order if scores[at] >= RELEVANT]

    def _fits(self, vector: list[float]) -> bool:
        width = len(vectors.signs_of(vector))
        return bool(width and self._signs and len(self._signs) == width * len(self._embedded))

    def _estimates(self, vector: list[float], also: NDArray) -> dict[int, float]:
        """Rough similarities, of the nearest passages and of these."""
        if not self._fits(vector):
            return {}
        signs = np.frombuffer(self._signs, np.uint8).reshape(len(self._embedded), -1)
        distances, chosen = vectors.distances(vector, signs), np.isin(self._embedded, also)
        chosen[np.argpartition(distances, min(NEAREST, len(signs) - 1))[:NEAREST]] = True
        rough = vectors.estimates(vector, signs[chosen])
        return dict(zip(self._embedded[chosen].tolist(), rough.tolist(), strict=True))

    @staticmethod
    def _similarities(vector: list[float], ids: list[int]) -> dict[int, float]:
        if not ids:
            return {}
        with planner.ruling_out("seqscan"):
            rows = database.fetch_all(_VECTORS, [keywords.as_array(ids)], binary=True)
        if not (stored := {pk: packed for pk, packed in rows if packed}):  # Replaced meanwhile.
            return {}
        return dict(zip(stored, vectors.similarities(vector, [*stored.values()]), strict=True))


def _highest(scores: dict[int, float]) -> list[int]:
    return sorted(scores, key=scores.__getitem__, reverse=True)[:SCORED]
