"""Turns text into vectors: with a local model, or through an OpenAI-compatible endpoint."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import urllib3
from django.conf import settings

from agentstate.core import exact
from agentstate.memory import languages, loading
from agentstate.memory.loading import Unavailable as Unavailable

# A longer vector would not fit in an index row. Models that make them put what matters first.
MAX_DIMENSIONS = 512
REMOTE, BERT = "openai:", "bert:"
MAX_TOKENS = 256  # For a BERT.
OUTGROWN = " (outgrown)"  # After a model's name: its vector serves until another model's is made.
_CUSTOM = {"Xenova/all-MiniLM-L6-v2": (384, "onnx/model_quantized.onnx")}

Embed = Callable[[Sequence[str], float], Sequence[Any]]


def embed(model: str, texts: Sequence[str], *, timeout: float) -> list[list[float]]:
    """Return unit vectors. A model that takes longer than `timeout` to load goes on loading."""

    def checked(embedder: Embed) -> Any:
        vectors = np.array(embedder(exact.clean(list(texts)), timeout), dtype=float)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise Unavailable("Its answer is not one vector for each text.")
        return vectors[:, :MAX_DIMENSIONS]

    vectors = loading.ask(model.removesuffix(OUTGROWN), _load, checked, timeout=timeout)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return list((vectors / np.maximum(lengths, 1e-9)).tolist())


def model_for(texts: Sequence[str]) -> str:
    """The model that can read all these texts."""
    multilingual = settings.AGENTSTATE_MULTILINGUAL_EMBEDDINGS
    is_needed = multilingual and any(map(languages.is_foreign, texts))
    return str(multilingual if is_needed else settings.AGENTSTATE_EMBEDDINGS)


def as_text(vector: Sequence[float]) -> str:
    """A vector in pgvector's text format.

    Six digits are more than it stores, and quick to write.
    """
    return f"[{','.join(f'{number:.6f}' for number in vector)}]"


def _load(model: str) -> Embed:
    if model.startswith(REMOTE):
        return _remote(model)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    return _bert(model) if model.startswith(BERT) else _local(model)


def _bert(name: str) -> Embed:
    from agentstate.memory.bert import Bert

    model = Bert(name.removeprefix(BERT), MAX_TOKENS)
    return lambda texts, timeout: [states.mean(axis=0) for states in model.states(texts)]


def _local(name: str) -> Embed:
    warnings.filterwarnings("ignore", "Cannot enable progress bars")
    from fastembed import TextEmbedding  # Large, and of no use until there is something to find.
    from fastembed.common.model_description import ModelSource, PoolingType

    known = {model["model"] for model in TextEmbedding.list_supported_models()}
    if name in _CUSTOM and name not in known:
        TextEmbedding.add_custom_model(
            name, PoolingType.MEAN, True, ModelSource(hf=name), *_CUSTOM[name]
        )
    elif name not in known:
        raise Unavailable("fastembed has no model of that name.")
    model = TextEmbedding(name, cache_dir=str(settings.AGENTSTATE_CACHE / "models"), threads=1)
    # One at a time: padding a batch to its longest text costs more than batching saves.
    return lambda texts, timeout: [*model.embed(texts, batch_size=1)]


def _remote(name: str) -> Embed:
    return partial(_ask_endpoint, urllib3.PoolManager(maxsize=8), name.removeprefix(REMOTE))


def _ask_endpoint(
    pool: urllib3.PoolManager, name: str, texts: Sequence[str], timeout: float
) -> list[Any]:
    response = pool.request(
        "POST",
        f"{settings.AGENTSTATE_EMBEDDINGS_URL}/embeddings",
        json={"model": name, "input": texts, "encoding_format": "float"},
        headers={"Authorization": f"Bearer {settings.AGENTSTATE_EMBEDDINGS_KEY}"},
        timeout=urllib3.Timeout(total=timeout),
        retries=False,
    )
    if response.status != 200:
        raise Unavailable(f"Its endpoint answered {response.status}.")
    return [row["embedding"] for row in sorted(response.json()["data"], key=lambda r: r["index"])]
