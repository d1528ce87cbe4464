"""A passage's vectors: one for each sentence, at a byte for each dimension.

A search compares their mean and the best of them, which finds more than one vector of the whole
passage does. The mean's signs, at a bit for each dimension, choose what is worth comparing.
"""

import math
import re
from collections.abc import Sequence

import numpy as np
from django.conf import settings
from numpy.typing import NDArray

from agentstate.documents.cutting import SENTENCE_END

MAX_SENTENCES = 8  # In a passage that has more, neighbours share a vector.
SHORTEST = 40  # Bytes. A shorter sentence goes with the next.

_ENDS = re.compile(rf"(?:{SENTENCE_END})\s*|\n(?=\s*[-*|#\d\n])")


def model() -> str:
    """One for all documents, since a question may come in any language. "" if it is turned off."""
    return str(settings.AGENTSTATE_MULTILINGUAL_EMBEDDINGS or settings.AGENTSTATE_EMBEDDINGS)


def sentences(text: str, heading: str) -> list[str]:
    found, start = [], 0
    for end in (match.end() for match in _ENDS.finditer(text)):
        if len(text[start:end].encode()) >= SHORTEST and len(text[end:].encode()) >= SHORTEST / 2:
            found.append(text[start:end])
            start = end
    found.append(text[start:])
    size = math.ceil(len(found) / MAX_SENTENCES)
    joined = ["".join(found[at : at + size]).strip() for at in range(0, len(found), size)]
    return [*filter(None, [heading, *joined])]


def packed(vectors: Sequence[Sequence[float]]) -> tuple[bytes, bytes]:
    """A passage's `vectors` and `signs`."""
    given = np.array(vectors)
    scaled = 127 * given / (np.abs(given).max(axis=1, keepdims=True) + 1e-9)
    return scaled.round().astype(np.int8).tobytes(), signs_of(given.mean(axis=0))


def signs_of(vector: NDArray | Sequence[float]) -> bytes:
    return np.packbits(np.asarray(vector) > 0).tobytes()


def distances(query: Sequence[float], signs: NDArray) -> NDArray:
    """In how many signs each row of bytes differs from the query. It is quick, and rough."""
    wanted, unit = np.frombuffer(signs_of(query), np.uint8), f"u{math.gcd(signs.shape[1], 8)}"
    differing = np.bitwise_count(signs.view(unit) ^ wanted.view(unit))
    return np.asarray(np.einsum("ij->i", differing, dtype=np.uint16))


def estimates(query: Sequence[float], signs: NDArray) -> NDArray:
    """The similarities that each row of bytes suggests. Less rough than `distances`."""
    wanted, bits = np.array(query, np.float32), np.unpackbits(signs, axis=1, count=len(query))
    # A unit vector's numbers are about this far from 0, so its signs have this share of it.
    scale = math.sqrt(2 / math.pi * len(query))
    return np.asarray((2 * np.einsum("ij,j->i", bits, wanted) - wanted.sum()) / scale)


def similarities(query: Sequence[float], passages: Sequence[bytes]) -> NDArray:
    """How alike each passage is to the query, from -1 to 1."""
    wanted, counts = np.array(query, np.float32), [len(rows) // len(query) for rows in passages]
    vectors = np.frombuffer(b"".join(passages), np.int8).reshape(-1, len(query)).astype(np.float32)
    vectors /= _lengths(vectors)[:, None]
    starts, each = np.cumsum([0, *counts[:-1]]), np.einsum("ij,j->i", vectors, wanted)
    sums = np.array([rows.sum(axis=0) for rows in np.split(vectors, starts[1:])])
    of_mean = np.add.reduceat(each, starts) / _lengths(sums)
    return np.asarray((of_mean + np.maximum.reduceat(each, starts)) / 2)


def _lengths(vectors: NDArray) -> NDArray:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)) + 1e-9)
