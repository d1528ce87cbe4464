"""Loads each small model on first use, and waits before trying again after a failure."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

logger = logging.getLogger(__name__)

M = TypeVar("M")
T = TypeVar("T")

REST = 30  # Seconds for which a model that failed is left alone.

_models: dict[str, Future[Any]] = {}
_failures: dict[str, tuple[float, str]] = {}
_starting = threading.Lock()


class Unavailable(Exception):
    pass


def ask(name: str, load: Callable[[str], M], use: Callable[[M], T], *, timeout: float) -> T:
    """A model that takes longer than `timeout` to load goes on loading."""
    failed_at, cause = _failures.get(name, (-REST, ""))
    if time.monotonic() < failed_at + REST:
        raise Unavailable(cause)
    loading = _start(name, load)
    try:
        loading.exception(timeout)
    except TimeoutError:
        raise Unavailable("It is still loading.") from None
    try:
        return use(loading.result())
    except Exception as error:  # Downloads, ONNX and HTTP each have their own family.
        cause = str(error) if isinstance(error, Unavailable) else f"{type(error).__name__}."
        logger.warning("The model %s failed: %s", name, error)
        _failures[name] = (time.monotonic(), cause)
        if loading.exception():
            _models.pop(name, None)
        raise Unavailable(cause) from error


def _start(name: str, load: Callable[[str], M]) -> Future[M]:
    def work(future: Future[M]) -> None:
        try:
            future.set_result(load(name))
        except Exception as error:
            future.set_exception(error)

    with _starting:
        if name not in _models:
            _models[name] = Future()
            threading.Thread(target=work, args=[_models[name]], daemon=True).start()
        return _models[name]
