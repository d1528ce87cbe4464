"""Scores all of a member's snippets against a query, by meaning, words, speaker and date.

The weights are in standard deviations of the similarity. benchmarks/recall.py measures them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentstate.memory.dates import Period

WORDS = 0.6
SPEAKER = 2.5
DATE = 5.0
SUBSTANCE = 0.5  # A longer turn is likelier to hold a fact.
CONVERSATION = 0.3  # Of the best score in the same conversation.
# Of the best neighbour's score, by how far before it stands: an answer follows its question.
NEIGHBOURS = {1: 0.6, 2: 0.4, -1: 0.4, -2: 0.3}
LENGTH_PENALTY = 0.2
RECENCY = 1e-6  # Only to break ties.
RELATED = 0.2  # Below this similarity, only a shared word or date makes a snippet relevant.
DAY = 86_400

Scores = NDArray[np.float64]


class Rows(NamedTuple):
    """The snippets to rank, as one array for each column."""

    id: NDArray
    branch: NDArray  # 0 for a memory.
    position: NDArray
    at: NDArray
    length: NDArray  # In words.
    holds: NDArray  # For each of the query's words, whether the snippet has it.
    speaks: NDArray  # For each, whether it names the snippet's speaker.


class Similarities(NamedTuple):
    id: NDArray
    value: Scores


class Ranked(NamedTuple):
    """The snippets' scores, unsorted."""

    id: NDArray
    branch: NDArray
    score: Scores
    relevance: Scores  # In itself, from 0 to 1.


def rank(rows: Rows, similarities: Sequence[Similarities], periods: Sequence[Period]) -> Ranked:
    if not len(rows.id):
        return Ranked(rows.id, rows.branch, np.zeros(0), np.zeros(0))
    in_sequence = np.lexsort((rows.id, rows.position, rows.branch))
    rows = Rows(*(column.take(in_sequence, axis=0) for column in rows))
    is_turn = rows.branch != 0
    meaning, closeness = _meaning(rows, similarities)
    words, timely = _words(rows), _timeliness(rows.at, periods)
    own = meaning + WORDS * standard(words)
    scores = (
        own
        + np.where(is_turn, _context(own, rows.branch), _context_of_memories(own))
        + SPEAKER * rows.speaks.any(axis=1)
        + DATE * timely
        + SUBSTANCE * standard(np.log1p(rows.length)) * is_turn
        + RECENCY * standard(rows.at)
    )
    relevance = np.maximum(closeness, RELATED * ((words > 0) | (timely > 0)))
    # An answer such as "Yes, twice" is only as relevant as what it answers.
    relevance = np.maximum(relevance, is_turn * _shifted(relevance, rows.branch, 1))
    return Ranked(rows.id, rows.branch, scores, relevance)


def _meaning(rows: Rows, similarities: Sequence[Similarities]) -> tuple[Scores, Scores]:
    """Similarities, standardised for each model, and raw.

    A snippet with no vector counts as average.
    """
    scaled, raw = np.zeros(len(rows.id)), np.zeros(len(rows.id))
    for found in similarities:
        _, ours, theirs = np.intersect1d(rows.id, found.id, True, return_indices=True)
        if len(ours):
            raw[ours] = found.value[theirs]
            scaled[ours] = standard(raw[ours])
    return scaled, raw


def _words(rows: Rows) -> Scores:
    """BM25 without term counts, which say little in texts this short."""
    frequency = rows.holds.sum(axis=0)
    weights = np.log1p((len(rows.id) - frequency + 0.5) / (frequency + 0.5))
    weights[rows.speaks.any(axis=0)] *= 0.1  # A name mostly says who spoke, not what of.
    lengths = rows.length / max(rows.length.mean(), 1)
    return np.asarray((rows.holds * weights).sum(axis=1) / (1 + LENGTH_PENALTY * (lengths - 1)))


def _timeliness(at: NDArray, periods: Sequence[Period]) -> Scores:
    """Score snippets by date. People also talk about an event in the days after it."""
    timely = np.zeros(len(at))
    for start, end in ((start.timestamp(), end.timestamp()) for start, end in periods):
        timely[(start - DAY <= at) & (at < end + 10 * DAY)] = 0.6
        timely[(start <= at) & (at < end)] = 1
    return timely


def _context(own: Scores, branches: NDArray) -> Scores:
    near = [weight * _shifted(own, branches, by) for by, weight in NEIGHBOURS.items()]
    starts = np.flatnonzero(np.diff(branches, prepend=-1))
    best = np.repeat(np.maximum.reduceat(own, starts), np.diff(starts, append=len(own)))
    return np.asarray(np.maximum.reduce(near) + CONVERSATION * best)


def _context_of_memories(own: Scores) -> Scores:
    """A context score for memories.

    They have no neighbours, so turns would otherwise outrank them.
    """
    return (max(NEIGHBOURS.values()) + CONVERSATION) * own + SUBSTANCE


def _shifted(values: Scores, branches: NDArray, by: int) -> Scores:
    shifted = np.zeros(len(values))
    to, source = (slice(by, None), slice(-by)) if by > 0 else (slice(by), slice(-by, None))
    shifted[to] = values[source] * (branches[to] == branches[source])
    return shifted


def standard(values: NDArray) -> Scores:
    return np.asarray((values - values.mean()) / (values.std() + 1e-9))
