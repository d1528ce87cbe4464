"""A tool's timeout, which counts only the time in which the tool could have run."""

import concurrent.futures
import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")

TICK = 0.1
LONGEST_HOLD_UP = 600  # Seconds. After that the clock runs again, whatever is in the way.


class Overdue(TimeoutError):
    def __init__(self, timeout: timedelta) -> None:
        super().__init__(f"It took over {timeout.total_seconds():g} seconds.")


class Countdown:
    def __init__(self, timeout: timedelta) -> None:
        self.timeout = timeout
        self.is_held_up = False  # The tool waits for the event loop, or for an earlier call.
        self.has_run_out = False

    @contextmanager
    def held_up(self) -> Iterator[None]:
        self.is_held_up = True
        try:
            yield
        finally:
            self.is_held_up = False

    def wait_for(self, future: concurrent.futures.Future) -> bool:
        """Wait, and return False on timeout.

        It counts ticks, so a thread holding the GIL costs only one.
        """
        left, held_up = self.timeout.total_seconds(), 0.0
        while left > 0:
            if concurrent.futures.wait([future], min(left, TICK)).done:
                return True
            if self.is_held_up and held_up < LONGEST_HOLD_UP:
                held_up += TICK
            else:
                left -= TICK
        self.has_run_out = True
        return False


def in_thread(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Run `work` in a daemon thread. An executor's thread would keep the process alive."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future
