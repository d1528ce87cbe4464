"""The scheduler's passes over rows that are due. Each row fails alone."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from agentstate.core.database import OUTAGES

logger = logging.getLogger(__name__)

T = TypeVar("T")
RETRY_AFTER = 60  # Seconds.


class Sweep:
    """Postpones a row that fails, so that it holds up no other and cannot fill a batch."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._retry_at: dict[Any, float] = {}

    def postponed(self) -> list[Any]:
        """The ids for a query to leave out."""
        now = time.monotonic()
        self._retry_at = {pk: at for pk, at in self._retry_at.copy().items() if at > now}
        return [*self._retry_at]

    def run(self, act: Callable[[T], object], rows: Iterable[T]) -> None:
        """`rows` are model instances, or their ids."""
        postponed = {*self.postponed()}
        for row in rows:
            if (pk := getattr(row, "pk", row)) in postponed:
                continue
            try:
                act(row)
            except OUTAGES:
                raise
            except Exception:
                self._retry_at[pk] = time.monotonic() + RETRY_AFTER
                logger.exception("%s failed for %s, and will be tried again.", self._name, pk)
