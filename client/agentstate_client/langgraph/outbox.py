"""Sends a step's writes and its checkpoint together, in one request and one commit."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

Json = dict[str, Any]
Send = Callable[[str, Sequence[Json]], list[list[int]]]

# Seconds that writes wait for the checkpoint that usually follows. In a long thread, LangGraph
# takes several milliseconds to make it.
LINGER = 0.03


class Outbox:
    """Batches entries. A `post` returns only once its entry has been committed."""

    def __init__(self, send: Send) -> None:
        self._send, self._lock = send, threading.Lock()
        self._waiting: dict[str, list[tuple[Json, Future[list[int]]]]] = defaultdict(list)

    def post(self, thread: str, entry: Json, *, linger: bool = False) -> list[int]:
        sent: Future[list[int]] = Future()
        with self._lock:
            self._waiting[thread].append((entry, sent))
        if not (linger and (wait([sent], LINGER).done or sent.running())):
            self._flush(thread)
        return sent.result()

    def _flush(self, thread: str) -> None:
        with self._lock:
            batch = self._waiting.pop(thread, [])
            for _, sent in batch:
                sent.set_running_or_notify_cancel()
        try:
            numbers = self._send(thread, [entry for entry, _ in batch]) if batch else []
        except BaseException as error:
            for _, sent in batch:
                sent.set_exception(error)
        else:
            for (_, sent), its_numbers in zip(batch, numbers, strict=True):
                sent.set_result(its_numbers)
