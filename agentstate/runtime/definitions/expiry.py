"""A tool's `undo_after`: how long after an action its undo falls due."""

from collections.abc import Callable
from datetime import timedelta

LONGEST = timedelta(days=3660)

UndoAfter = timedelta | Callable[..., timedelta | None] | None


def checked(period: object) -> timedelta | None:
    """None means that the action does not expire."""
    if period is None or (isinstance(period, timedelta) and timedelta() < period <= LONGEST):
        return period
    raise ValueError("undo_after must give a positive timedelta of at most ten years, or None")
