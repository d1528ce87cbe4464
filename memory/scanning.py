"""Reads every snippet that a member may recall, from two covering indexes, as packed rows.

An approximate index over everyone's vectors would miss most of those of a member with few.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from django.db import connection
from numpy.typing import NDArray

from accounts.models import Member
from audit import terms
from memory.models import Shelf
from memory.ranking import ROW, SIMILARITY

MAX_PER_SHELF = 50_000  # The latest.
MAX_WORDS = 24


@dataclass(frozen=True)
class Scan:
    """Needs the member's scope."""

    member: Member
    shelves: Sequence[Shelf]

    def words(self, wanted: Sequence[str]) -> NDArray:
        bits = " + ".join(f"(terms @@ %s::tsquery)::int * {1 << n}" for n in range(len(wanted)))
        holds = f"CASE WHEN terms @@ %s::tsquery THEN {bits} ELSE 0 END" if wanted else "0"
        queries = [terms.query(wanted, joined_by="|"), *(terms.query([word]) for word in wanted)]
        row = (
            "int8send(id) || int8send(branch_id) || int4send(position)"
            " || float8send(date_part('epoch', at))"
            " || int4send(coalesce(array_position(%s::text[], speaker), 0))"
            f" || int4send(length(terms)) || int4send({holds})"
        )
        (packed,) = self._one(
            f"string_agg({row}, '') FILTER (WHERE NOT outdated)",
            "id, branch_id, position, at, speaker, outdated, terms",
            [list(wanted), *(queries if wanted else [])],
        )
        return np.frombuffer(packed or b"", ROW)

    def similarities(self, vectors: Mapping[str, list[float]]) -> tuple[list[NDArray], set[str]]:
        """For each model's vector, its snippets' similarity; and which other models are in use."""
        each = (
            "string_agg(int8send(id) || float8send(-(vector <#> %s::vector)), '')"
            " FILTER (WHERE model = %s AND vector_dims(vector) = %s)"
        )
        # Not DISTINCT, for which PostgreSQL would sort all the vectors on disk.
        others = "array_agg(model) FILTER (WHERE model <> ALL (%s) AND vector IS NOT NULL)"
        values = [x for model, v in vectors.items() for x in (str(v), model, len(v))]
        *packed, models = self._one(
            ", ".join([*[each] * len(vectors), others]),
            "id, model, vector",
            [*values, list(vectors)],
        )
        return [np.frombuffer(one or b"", SIMILARITY) for one in packed], {*(models or [])}

    def _one(self, aggregates: str, columns: str, values: list[Any]) -> tuple[Any, ...]:
        owners = [(f"= {self.member.pk:d}", shelf) for shelf in self.shelves]
        owners += [("IS NULL", shelf) for shelf in self.shelves if shelf == Shelf.MEMORY]
        parts = " UNION ALL ".join(
            f"(SELECT {columns} FROM memory_snippet"
            f" WHERE organisation_id = {self.member.organisation_id:d} AND owner_id {owner}"
            f" AND shelf = {shelf:d} ORDER BY at DESC LIMIT {MAX_PER_SHELF})"
            for owner, shelf in owners
        )
        # Where one member has most of the table, the planner would rather sort it all.
        with terms.ruling_out("seqscan", "bitmapscan"), connection.cursor() as cursor:
            cursor.execute(f"SELECT {aggregates} FROM ({parts}) snippets", values)
            return tuple(cursor.fetchone())
