"""Scores all of a member's snippets against a query, by meaning, words, speaker and date.

The weights are in standard deviations of the similarity. benchmarks/recall.py measures them.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from memory.dates import Period

WORDS = 0.6
SPEAKER = 2.5
DATE = 5.0
SUBSTANCE = 0.5  # A longer turn is likelier to hold a fact.
CONVERSATION = 0.3  # Of the best score in the same conversation.
# Of the best neighbour's score, by how far before it stands: an answer follows its question.
NEIGHBOURS = {1: 0.6, 2: 0.4, -1: 0.4, -2: 0.3}
LENGTH_PENALTY = 0.2
RELATED = 0.2  # Below this similarity, only a shared word or date makes a snippet relevant.
DAY = 86_400

ROW = np.dtype(
    [
        ("id", ">i8"),
        ("branch", ">i8"),  # 0 for a memory.
        ("position", ">i4"),
        ("at", ">f8"),
        ("speaker", ">i4"),  # Which of the query's words names the speaker, from 1.
        ("length", ">i4"),
        ("words", ">i4"),  # One bit for each of the query's words that it holds.
    ]
)
SIMILARITY = np.dtype([("id", ">i8"), ("value", ">f8")])

Scores = NDArray[np.float64]


def rank(
    rows: NDArray, similarities: Sequence[NDArray], word_count: int, periods: Sequence[Period]
) -> tuple[NDArray, Scores, Scores]:
    """The rows, best first, with their scores and how relevant each is in itself, from 0 to 1."""
    rows = rows.take(np.lexsort((rows["id"], rows["position"], rows["branch"])))
    is_turn = rows["branch"] != 0
    meaning, closeness = _meaning(rows, similarities)
    words, timely = _words(rows, word_count), _timeliness(rows["at"], periods)
    own = meaning + WORDS * _standard(words)
    scores = (
        own
        + np.where(is_turn, _context(own, rows["branch"]), _context_of_memories(own))
        + SPEAKER * (rows["speaker"] > 0)
        + DATE * timely
        + SUBSTANCE * _standard(np.log1p(rows["length"])) * is_turn
    )
    relevance = np.maximum(closeness, RELATED * ((rows["words"] > 0) | (timely > 0)))
    # An answer such as "Yes, twice" is only as relevant as what it answers.
    relevance = np.maximum(relevance, is_turn * _shifted(relevance, rows["branch"], 1))
    order = np.lexsort((-rows["at"], -scores))
    return rows.take(order), scores[order], relevance[order]


def _meaning(rows: NDArray, similarities: Sequence[NDArray]) -> tuple[Scores, Scores]:
    """Each model has a scale of its own. A snippet with no vector yet counts as average."""
    standard, raw = np.zeros(len(rows)), np.zeros(len(rows))
    for found in similarities:
        _, ours, theirs = np.intersect1d(rows["id"], found["id"], True, return_indices=True)
        if len(ours):
            raw[ours] = found["value"][theirs]
            standard[ours] = _standard(raw[ours])
    return standard, raw


def _words(rows: NDArray, count: int) -> Scores:
    """BM25 without term counts, which say little in texts this short."""
    holds = rows["words"][:, None] >> np.arange(count) & 1
    frequency = holds.sum(axis=0)
    weights = np.log1p((len(rows) - frequency + 0.5) / (frequency + 0.5))
    named = np.unique(rows["speaker"])
    weights[named[named > 0] - 1] *= 0.1  # A name mostly says who spoke, not what of.
    lengths = rows["length"] / max(rows["length"].mean(), 1)
    return np.asarray(holds @ weights / (1 + LENGTH_PENALTY * (lengths - 1)))


def _timeliness(at: NDArray, periods: Sequence[Period]) -> Scores:
    """People also tell of a thing in the days after it."""
    timely = np.zeros(len(at))
    for start, end in ((start.timestamp(), end.timestamp()) for start, end in periods):
        timely[(start - DAY <= at) & (at < end + 10 * DAY)] = 0.6
        timely[(start <= at) & (at < end)] = 1
    return timely


def _context(own: Scores, branches: NDArray) -> Scores:
    near = [weight * _shifted(own, branches, by) for by, weight in NEIGHBOURS.items()]
    _, starts, sizes = np.unique(branches, return_index=True, return_counts=True)
    best = np.repeat(np.maximum.reduceat(own, starts), sizes)
    return np.asarray(np.maximum.reduce(near) + CONVERSATION * best)


def _context_of_memories(own: Scores) -> Scores:
    """A memory stands alone, so it counts as its own context, and is not outranked for that."""
    return (max(NEIGHBOURS.values()) + CONVERSATION) * own + SUBSTANCE


def _shifted(values: Scores, branches: NDArray, by: int) -> Scores:
    source = np.arange(len(values)) - by
    inside = source.clip(0, len(values) - 1)
    return np.where((source == inside) & (branches[inside] == branches), values[inside], 0)


def _standard(values: NDArray) -> Scores:
    return np.asarray((values - values.mean()) / (values.std() + 1e-9))
