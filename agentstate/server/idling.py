"""When the scheduler stops asking the database for work, so that one which scales to zero can."""

import logging
import threading
import time
from collections.abc import Callable

from django.conf import settings

from agentstate.accounts import scope
from agentstate.core import activity, clock, database, valkey
from agentstate.core.database import OUTAGES
from agentstate.memory import vectors

logger = logging.getLogger(__name__)

LONGEST = 3600  # For retention, and for a change by something that could not reach Valkey.
EARLY = 2  # It gives a database that has slept the time to wake.
TICK = 0.25

# An expiry that the last round has left is on legal hold, or concerns what is out of use anyway.
_NEXT_DUE = """
SELECT extract(epoch FROM least(
    {tasks},
    (SELECT min(expires_at) FROM memory_memory WHERE expires_at > %(began)s),
    (SELECT min(expires_at) FROM conversations_conversation WHERE expires_at > %(began)s),
    (SELECT agentstate_now() FROM memory_snippet WHERE model = '' AND %(can_embed)s LIMIT 1)
) - agentstate_now())::float
"""


class Idling:
    """Puts the scheduler to sleep until the first of its tasks' `next_due` queries says.

    `last_round` does all due work, and returns whether it could.
    """

    def __init__(self, next_due: list[str], last_round: Callable[[], bool]) -> None:
        self._next_due = _NEXT_DUE.format(tasks=", ".join(f"({query})" for query in next_due))
        self._last_round = last_round
        self.awake = threading.Event()
        self.awake.set()

    def run_forever(self) -> None:
        with activity.unnoticed():
            while True:
                mark = self._wait_for_quiet()
                try:
                    seconds = self._seconds_free()
                except (*OUTAGES, *valkey.OUTAGES) as error:
                    logger.warning("The scheduler stays awake: %s", error)
                else:
                    self._rest(mark, until=time.time() + seconds - EARLY)

    def _wait_for_quiet(self) -> bytes:
        mark, since = None, 0.0
        while True:
            if (latest := activity.mark()) != mark:
                mark, since = latest, time.monotonic()
            elif mark and time.monotonic() > since + settings.AGENTSTATE_IDLE_SECONDS:
                return mark
            time.sleep(TICK)

    def _seconds_free(self) -> float:
        began = clock.now()
        if not self._last_round():
            return 0
        can_embed = bool(settings.AGENTSTATE_EMBEDDINGS) and not vectors.problem()
        with scope.everywhere():
            seconds = database.fetch_value(self._next_due, {"began": began, "can_embed": can_embed})
        return LONGEST if seconds is None else min(float(seconds), LONGEST)

    def _rest(self, mark: bytes, *, until: float) -> None:
        while time.time() < until and activity.mark() == mark:
            self.awake.clear()
            activity.declare_idle(mark)
            time.sleep(TICK)
        self.awake.set()
