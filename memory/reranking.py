"""Puts past turns in a better order, for a search that can spare a second.

A cross-encoder reads the query with each turn. Alone it does little better than `ranking`, so its
verdict is one signal among others. benchmarks/recall.py fits their weights, and cross-validates.
"""

import re
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from django.conf import settings
from numpy.typing import NDArray

from agentstate.core import exact
from agentstate.memory import languages, loading, snippets
from agentstate.memory.ranking import Scores, standard

CANDIDATES = 50
MAX_TOKENS = 128  # Of the query and a turn together.
TIMEOUT = 3  # Seconds to wait for the model, or for others to be done with it.
WEIGHTS = {
    "score": 0.284,
    "place": -0.921,
    "verdict": 0.752,
    "verdict_as_chance": 3.020,
    "place_by_verdict": -0.812,
    "verdict_of_previous": 0.321,
    "verdict_of_following": 0.829,
    "verdict_of_its_question": 0.715,
    "best_verdict_in_chat": 0.622,
    "candidates_in_chat": 0.742,
    "follows_a_question": 2.277,
    "asks": -1.828,
    "speaker_is_named": 5.573,
    "length": 0.927,
    "position": -0.738,
    "tells_time": 2.512,
    "tells_when": 3.967,
    "typical": -11.072,
    "like_the_query": 0.353,
    "like_the_best": 0.752,
}

_TIME = re.compile(
    r"\b(yesterday|today|tomorrow|tonight|ago|last|next|recently|week|weekend|month|year"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|\d{4})s?\b",
    re.IGNORECASE,
)
_ASKS_WHEN = re.compile(r"^when\b|how long|what (year|month|day|date)", re.IGNORECASE)
_at_work = threading.BoundedSemaphore(2)  # Each takes a core.

Judge = Callable[[str, Sequence[str]], Scores]


class Turn(NamedTuple):
    text: str
    score: float  # By `ranking`.
    branch: int
    position: int
    vector: list[float] | None  # If it is by the same model as the query's.


def can_read(query: str) -> bool:
    return bool(settings.AGENTSTATE_RERANKER) and not languages.is_foreign(query)


def order(query: str, vector: list[float] | None, turns: Sequence[Turn]) -> list[int]:
    """The turns' indexes, best first. `turns` must be sorted by their recall scores."""
    if not _at_work.acquire(timeout=TIMEOUT):
        raise loading.Unavailable("It is busy.")
    try:
        texts = [turn.text for turn in turns]
        verdicts = loading.ask(
            settings.AGENTSTATE_RERANKER, load, lambda judge: judge(query, texts), timeout=TIMEOUT
        )
    finally:
        _at_work.release()
    found = signals(query, vector, turns, verdicts)
    total = np.sum([weight * found[name] for name, weight in WEIGHTS.items()], axis=0)
    return [*map(int, np.argsort(-total, kind="stable"))]


def signals(
    query: str, vector: list[float] | None, turns: Sequence[Turn], verdicts: Scores
) -> dict[str, NDArray]:
    texts = [turn.text for turn in turns]
    score, branch, position = np.array([turn[1:4] for turn in turns]).T
    verdict, named = standard(verdicts), snippets.stems(query, is_query=True)
    merit = verdict - verdict.min()  # Above that of a neighbour which is no candidate.
    asks = np.array(["?" in text for text in texts], float)
    tells_time = np.array([bool(_TIME.search(text)) for text in texts], float)
    same_chat = branch[:, None] == branch
    previous, following = (same_chat & (position[:, None] + by == position) for by in (-1, 1))
    return {
        "score": score,
        "place": np.log1p(np.arange(len(turns))),
        "verdict": verdict,
        "verdict_as_chance": 1 / (1 + np.exp(-verdicts)),
        "place_by_verdict": np.log1p(np.argsort(np.argsort(-verdicts))),
        "verdict_of_previous": previous @ merit,
        "verdict_of_following": following @ merit,
        "verdict_of_its_question": previous @ (merit * asks),
        "best_verdict_in_chat": (same_chat * merit).max(axis=1),
        "candidates_in_chat": np.log(same_chat.sum(axis=1)),
        "follows_a_question": previous @ asks,
        "asks": asks,
        "speaker_is_named": np.array([snippets.labelled_speaker(t) in named for t in texts], float),
        "length": np.log1p([len(snippets.stems(text)) for text in texts]),
        "position": np.log1p(np.minimum(position, 40)),
        "tells_time": tells_time,
        "tells_when": tells_time * bool(_ASKS_WHEN.search(query)),
        **_by_meaning(vector or [0.0], turns, promise=np.exp(verdict + standard(score))),
    }


def _by_meaning(query: list[float], turns: Sequence[Turn], promise: Scores) -> dict[str, NDArray]:
    """Signals from the vectors. Their mean is mostly small talk, so it is subtracted first."""
    vectors = np.array([turn.vector or np.zeros(len(query)) for turn in turns])
    shared = vectors.mean(axis=0)
    own = _unit(vectors - shared)
    likeness = own @ own.T
    np.fill_diagonal(likeness, 0)
    return {
        "typical": vectors @ _unit(shared),
        "like_the_query": standard(own @ _unit(query - shared)),
        "like_the_best": standard(likeness @ promise),
    }


def _unit(vectors: NDArray) -> NDArray:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))


def load(name: str) -> Judge:
    from agentstate.memory.bert import Bert

    model = Bert(name, MAX_TOKENS)

    def judge(query: str, texts: Sequence[str]) -> Scores:
        pairs = [(exact.clean(query), exact.clean(text)) for text in texts]
        firsts = np.array([states[0] for states in model.states(pairs)])
        pooled = np.tanh(model.dense(firsts, "pooler.dense"))
        return model.dense(pooled, "classifier")[:, 0].astype(float)

    return judge
