"""Reads every snippet that a member may recall, from two covering indexes, a column at a time.

An approximate index over everyone's vectors would miss most of those of a member with few.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agentstate.accounts.models import Member
from agentstate.core import database, planner
from agentstate.memory import snippets
from agentstate.memory.embedders import as_text
from agentstate.memory.models import Shelf
from agentstate.memory.ranking import Rows, Similarities

MAX_PER_SHELF = 50_000  # The latest.
MAX_WORDS = 24
POSTGRESQL_EPOCH = 946_684_800

_WORDS = r"""
SELECT string_agg(int8send(id), ''), string_agg(int8send(branch_id), ''),
    string_agg(int4send(position), ''), string_agg(timestamptz_send(at), ''),
    string_agg(terms, '\x00000000')
FROM ({}) snippets WHERE NOT outdated
"""
# A row's id and its distance, from 0 to 2, share one number: each aggregate costs a third of the
# scan. No DISTINCT for the other models: PostgreSQL would sort all the vectors on disk for it.
_SIMILARITIES = """
SELECT string_agg(int8send(id << 16 | ((1.01 + (vector <#> %(vector)s)) * 32000)::int), '')
        FILTER (WHERE model = %(model)s AND vector_dims(vector) = %(dimensions)s),
    array_agg(model) FILTER (WHERE model <> %(model)s AND vector IS NOT NULL)
FROM ({}) snippets
"""


@dataclass(frozen=True)
class Scan:
    """Reads a member's snippets for ranking. Use it in that member's scope."""

    member: Member
    shelves: Sequence[Shelf]

    def words(self, wanted: Sequence[str]) -> Rows:
        ids, branches, positions, times, terms = self._aggregate(
            _WORDS, "id, branch_id, position, at, outdated, terms"
        )
        # Each snippet's codes follow a zero: first its speaker's, then its words'.
        codes = _column(terms and bytes(4) + terms, ">u4")
        starts = np.flatnonzero(codes == 0)
        speakers, codes[starts + 1] = codes[starts + 1], 0
        holds, speaks = np.zeros((2, len(starts), len(wanted)), bool)
        for index, code in enumerate(map(snippets.code_of, wanted)):
            holds[np.searchsorted(starts, np.flatnonzero(codes == code)) - 1, index] = True
            speaks[:, index] = speakers == code
        return Rows(
            id=_column(ids, ">i8"),
            branch=_column(branches, ">i8"),
            position=_column(positions, ">i4"),
            at=_column(times, ">i8") / 1e6 + POSTGRESQL_EPOCH,
            length=np.diff(starts, append=len(codes)) - 2,
            holds=holds,
            speaks=speaks,
        )

    def similarities(self, model: str, vector: list[float]) -> tuple[Similarities, set[str]]:
        """The similarities of the snippets that this model embedded, and the other
        models' names."""
        query = {"model": model, "vector": as_text(vector), "dimensions": len(vector)}
        packed, others = self._aggregate(_SIMILARITIES, "id, model, vector", **query)
        ids, distances = np.divmod(_column(packed, ">i8"), 2**16)
        return Similarities(ids, 1.01 - distances / 32000), {*(others or [])}

    def _aggregate(self, query: str, columns: str, **parameters: Any) -> tuple[Any, ...]:
        owners = [("= %(member)s", shelf) for shelf in self.shelves]
        owners += [("IS NULL", shelf) for shelf in self.shelves if shelf == Shelf.MEMORY]
        parts = " UNION ALL ".join(
            f"(SELECT {columns} FROM memory_snippet WHERE organisation_id = %(organisation)s"
            f" AND owner_id {owner} AND shelf = {shelf:d} ORDER BY at DESC LIMIT {MAX_PER_SHELF})"
            for owner, shelf in owners
        )
        parameters |= {"organisation": self.member.organisation_id, "member": self.member.pk}
        # Where one member has most of the table, the planner would rather sort it all.
        with planner.ruling_out("seqscan", "bitmapscan"):
            return database.fetch_all(query.format(parts), parameters, binary=True)[0]


def _column(packed: bytes | None, kind: str) -> NDArray:
    return np.frombuffer(packed or b"", kind).astype(kind.lstrip(">"))
