"""Scores passages by the query's words: the share of them that a passage has, by their rarity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agentstate.core import database, planner, terms
from agentstate.documents.models import Collection
from agentstate.memory import snippets

MAX_TERMS = 62  # Each is a bit of a bigint.
PREFIX = 5  # Letters. In any language, most forms of a word begin alike.
SAMPLE = 500  # Passages, from which each word's frequency is estimated.
MAX_MATCHES = 3500  # The rarest words are looked up in the index, until they match about this many.
LENGTH_PENALTY = 0.3

_MATCHES = """
SELECT string_agg(int8send(passage_id) || int8send(length(terms)) || int8send({bits}), '')
FROM (SELECT * FROM documents_keywordsentry WHERE {readable} AND {which} LIMIT %(most)s) entry
"""


def terms_in(text: str, *, is_query: bool = False) -> list[str]:
    """A code or a number stays whole. Chinese counts by pairs: single characters say too little."""
    stems = (stem for stem in snippets.stems(text, is_query=is_query) if stem[1:] or stem.isascii())
    words = (stem if any(map(str.isdigit, stem)) else stem[:PREFIX] for stem in stems)
    return [*dict.fromkeys(words)]


def mark_of(collection_id: int) -> str:
    """A term of each of a collection's passages. No text has it."""
    return f"#{collection_id}"


@dataclass(frozen=True)
class Readable:
    """The index entries to search. Row-level security leaves only the member's among them."""

    collection: Collection
    audiences: Sequence[int]

    CONDITION = (
        "collection_id = %(collection)s AND coalesce(audience_id, %(audience)s) "
        "= ANY (%(audiences)s::bigint[])"
    )

    @property
    def parameters(self) -> dict[str, object]:
        ids = {"collection": self.collection.pk, "audience": self.collection.audience_id}
        return ids | {"audiences": [*self.audiences]}


@dataclass(frozen=True)
class _Matches:
    ids: NDArray
    lengths: NDArray  # In terms.
    holds: NDArray  # For each passage, whether it has each of the query's terms.


class KeywordQuery:
    """Use it in the member's transaction. `ids` are those of all the readable passages, sorted."""

    def __init__(self, text: str, readable: Readable, ids: NDArray) -> None:
        self._terms, self._readable = terms_in(text, is_query=True)[:MAX_TERMS], readable
        sample = self._of(ids[:: -(-len(ids) // SAMPLE)])
        frequencies = sample.holds.mean(axis=0) * len(ids)
        self._found = [sample]
        if len(sample.ids) < len(ids) and self._terms:
            is_rare = self._look_up(sample, len(ids))
            frequencies = np.where(is_rare, self._found[-1].holds.sum(axis=0), frequencies)
        weights = np.log1p((len(ids) - frequencies + 0.5) / (frequencies + 0.5))
        self._weights, self._usual_length = weights / weights.sum(), sample.lengths.mean()
        self._known = self._scores(self._found)

    def found(self) -> dict[int, float]:
        """The scores of the passages that have the rarer words, by id."""
        return {pk: score for pk, score in self._known.items() if score}

    def scores(self, ids: Sequence[int]) -> NDArray:
        if others := [pk for pk in ids if pk not in self._known]:
            self._known |= self._scores([self._of(np.array(others))])
        return np.array([self._known.get(pk, 0) for pk in ids])

    def _scores(self, found: list[_Matches]) -> dict[int, float]:
        scores: dict[int, float] = {}
        for matches in found:
            penalty = 1 + LENGTH_PENALTY * (matches.lengths / self._usual_length - 1)
            shares = (matches.holds * self._weights).sum(axis=1) / penalty
            scores |= dict(zip(matches.ids.tolist(), shares.tolist(), strict=True))
        return scores

    def _look_up(self, sample: _Matches, total: int) -> NDArray:
        """Find the passages that have a rare term, or all the others. Returns which are rare."""
        counts = sample.holds.sum(axis=0)
        order, is_rare = np.argsort(counts), np.zeros(len(counts), bool)
        is_rare[order] = np.cumsum(counts[order]) * total / len(sample.ids) <= MAX_MATCHES
        rare, common = (np.array(self._terms)[chosen].tolist() for chosen in (is_rare, ~is_rare))
        wanted = [terms.query([term]) for term in rare]
        if common and sample.holds[:, ~is_rare].all(axis=1).mean() * total <= MAX_MATCHES:
            wanted.append(f"({terms.query(common)})")
        if wanted:
            mark = terms.query([mark_of(self._readable.collection.pk)])
            terms.search_for(f"{mark} & ({' | '.join(wanted)})")
            with planner.ruling_out("seqscan", "indexscan"):
                self._found.append(self._fetch("true", most=4 * MAX_MATCHES))
        return is_rare

    def _of(self, ids: NDArray) -> _Matches:
        terms.search_for(terms.EVERYTHING)
        with planner.ruling_out("seqscan", "bitmapscan"):
            which = "passage_id = ANY (%(ids)s::bigint[])"
            return self._fetch(which, ids=as_array(ids.tolist()), most=len(ids))

    def _fetch(self, which: str, **parameters: object) -> _Matches:
        numbers = range(len(self._terms))
        bits = " | ".join(f"((terms @@ %({n})s::tsquery)::int::int8 << {n})" for n in numbers)
        # The collection is only a filter here: its own index would be the slower way.
        readable = Readable.CONDITION.replace("collection_id", "collection_id + 0")
        query = _MATCHES.format(bits=bits or "0", readable=readable, which=which)
        parameters |= {str(n): terms.query([self._terms[n]]) for n in numbers}
        ((packed,),) = database.fetch_all(
            query, self._readable.parameters | parameters, binary=True
        )
        ids, lengths, held = np.frombuffer(packed or b"", ">i8").astype(np.int64).reshape(-1, 3).T
        return _Matches(ids, lengths, (held[:, None] >> np.arange(len(numbers)) & 1).astype(bool))


def as_array(ids: Sequence[int]) -> str:
    """Ids as the text of an array, which takes a tenth of the time that psycopg's list does."""
    return f"{{{','.join(map(str, ids))}}}"
