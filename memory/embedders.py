"""Turns text into vectors: with a local ONNX model, or through an OpenAI-compatible endpoint."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np
import urllib3
from django.conf import settings

from agentstate.core import exact

logger = logging.getLogger(__name__)

# A longer vector would not fit in an index row. Models that make them put what matters first.
MAX_DIMENSIONS = 512
REST = 30  # Seconds for which a model that failed is left alone.
REMOTE = "openai:"
_CUSTOM = {"Xenova/all-MiniLM-L6-v2": (384, "onnx/model_quantized.onnx")}

Embed = Callable[[Sequence[str], float], Sequence[Sequence[float]]]

_models: dict[str, Future[Embed]] = {}
_failures: dict[str, tuple[float, str]] = {}
_loading = threading.Lock()


class Unavailable(Exception):
    pass


def embed(model: str, texts: Sequence[str], *, timeout: float) -> list[list[float]]:
    """Return unit vectors. A model that takes longer than `timeout` to load goes on loading."""
    failed_at, cause = _failures.get(model, (-REST, ""))
    if time.monotonic() < failed_at + REST:
        raise Unavailable(cause)
    loading = _load(model)
    try:
        loading.exception(timeout)
    except TimeoutError:
        raise Unavailable("It is still loading.") from None
    try:
        vectors = np.array(loading.result()(exact.clean(list(texts)), timeout), dtype=float)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise Unavailable("Its answer is not one vector for each text.")
    except Exception as error:  # Downloads, ONNX and HTTP each have their own family.
        cause = str(error) if isinstance(error, Unavailable) else f"{type(error).__name__}."
        logger.warning("The embedding model %s failed: %s", model, error)
        _failures[model] = (time.monotonic(), cause)
        if loading.exception():
            _models.pop(model, None)
        raise Unavailable(cause) from error
    vectors = vectors[:, :MAX_DIMENSIONS]
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return list((vectors / np.maximum(lengths, 1e-9)).tolist())


def _load(model: str) -> Future[Embed]:
    def load(future: Future[Embed]) -> None:
        try:
            future.set_result(_remote(model) if model.startswith(REMOTE) else _local(model))
        except Exception as error:
            future.set_exception(error)

    with _loading:
        if model not in _models:
            _models[model] = Future()
            threading.Thread(target=load, args=[_models[model]], daemon=True).start()
        return _models[model]


def _local(name: str) -> Embed:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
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
    return lambda texts, timeout: [v.tolist() for v in model.embed(texts, batch_size=1)]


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
