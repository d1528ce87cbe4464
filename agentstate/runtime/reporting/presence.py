"""Which processes are alive, and which agents each has. It is a hint, so it lives in Valkey."""

import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agentstate.core import background, valkey

_PREFIX = "agentstate:process:"
EVERY = 3

_capacity: int | None = None


def announce(role: str, agents: Callable[[], dict[str, list[str]]] = dict, runs: int = 0) -> None:
    """Keep saying that this process is alive. A worker adds its tools and its capacity."""
    name = f"{role}-{os.getpid()}@{socket.gethostname()}"

    def renew() -> None:
        global _capacity
        about = {"name": name, "role": role, "agents": agents(), "runs": runs}
        with suppress(*valkey.OUTAGES), valkey.client().pipeline() as pipeline:
            pipeline.hset(_PREFIX, name, json.dumps(about))
            pipeline.zadd(f"{_PREFIX}seen", {name: _now()})
            pipeline.execute()
            _capacity = sum(process["runs"] for process in alive()) or None

    background.repeat(renew, every=EVERY)


def alive() -> list[dict[str, Any]]:
    client: Any = valkey.client()
    if gone := client.zrangebyscore(f"{_PREFIX}seen", 0, _now() - 3 * EVERY):
        client.pipeline().hdel(_PREFIX, *gone).zrem(f"{_PREFIX}seen", *gone).execute()
    return [json.loads(about) for about in client.hvals(_PREFIX)]


def still_alive() -> list[str]:
    """The names of the processes that are running now. One that has just stopped is still listed
    for a few seconds, so this waits until each has either announced itself again or lapsed."""
    client: Any = valkey.client()
    began = _now()
    while alive():
        if renewed := client.zrangebyscore(f"{_PREFIX}seen", began + 1, "+inf"):
            return sorted(name.decode() for name in renewed)
        time.sleep(0.2)
    return []


def capacity() -> int | None:
    """The total capacity of all workers, in runs, as of a few seconds ago. None if not known."""
    return _capacity


def someone_has(agent: str, tool: str | None = None) -> bool:
    try:
        known = [worker["agents"][agent] for worker in alive() if agent in worker["agents"]]
    except valkey.OUTAGES:
        return False
    return any(tool is None or tool in tools for tools in known)


def _now() -> int:
    """Valkey's clock, so that machines need not agree."""
    client: Any = valkey.client()
    return int(client.time()[0])
