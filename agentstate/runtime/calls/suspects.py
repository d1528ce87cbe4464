"""Tools that have crashed or blocked a worker. For a while, their calls run in child processes.

It is a hint, so it lives in Valkey. Each worker has a copy, and no call waits for Valkey.
"""

import time
from contextlib import suppress
from typing import Any

from agentstate.core import valkey

SUSPECTED_FOR = 600  # Seconds, for a tool that was one of those running when a worker died.
CONFIRMED_FOR = 86_400

_KEY = _CHANNEL = "agentstate:suspects"
_FETCH_ANYWAY_AFTER = 60  # Seconds. A subscription can die without a sign.
_until: dict[str, float] = {}


def add(agent: str, tool: str, seconds: float) -> None:
    name = f"{agent}/{tool}"
    _until[name] = max(_until.get(name, 0), time.time() + seconds)
    with suppress(*valkey.OUTAGES):
        valkey.client().zadd(_KEY, {name: _until[name]}, gt=True)
        valkey.client().publish(_CHANNEL, name)


def is_suspected(agent: str, tool: str) -> bool:
    return _seconds_left(agent, tool) > 0


def is_confirmed(agent: str, tool: str) -> bool:
    return _seconds_left(agent, tool) > SUSPECTED_FOR


def follow() -> None:
    """Learn at once of the tools that other workers find. Returns when Valkey is lost."""
    client: Any = valkey.client()
    with suppress(*valkey.OUTAGES), client.pubsub() as news:
        news.subscribe(_CHANNEL)
        while True:
            news.get_message(timeout=_FETCH_ANYWAY_AFTER)  # The first confirms the subscription.
            for name, until in client.zrangebyscore(_KEY, time.time(), "inf", withscores=True):
                _until[name.decode()] = until


def _seconds_left(agent: str, tool: str) -> float:
    return _until.get(f"{agent}/{tool}", 0) - time.time()
