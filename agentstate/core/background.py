"""Work that a process repeats for as long as it lives."""

import threading
import time
from collections.abc import Callable


def repeat(work: Callable[[], object], *, every: float) -> None:
    """Call `work` now, and `every` seconds after each call has ended, in a thread of its own."""

    def forever() -> None:
        while True:
            work()
            time.sleep(every)

    threading.Thread(target=forever, daemon=True).start()
