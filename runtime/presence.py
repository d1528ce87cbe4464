"""Which processes are alive, and which agents each has. It is a hint, so it lives in Valkey."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import redis

from runtime import live

_PREFIX = "agentstate:process:"
EVERY = 3


def announce(role: str, agents: dict[str, list[str]] | None = None) -> None:
    """From now on. `agents` gives the names of each one's tools."""
    name = f"{role}-{os.getpid()}@{socket.gethostname()}"
    about = json.dumps({"name": name, "role": role, "agents": agents or {}})

    def repeat() -> None:
        while True:
            with suppress(redis.RedisError, OSError), live.client().pipeline() as pipeline:
                pipeline.hset(_PREFIX, name, about)
                pipeline.zadd(f"{_PREFIX}seen", {name: _now()})
                pipeline.execute()
            time.sleep(EVERY)

    threading.Thread(target=repeat, name="presence", daemon=True).start()


def alive() -> list[dict[str, Any]]:
    client: Any = live.client()
    if gone := client.zrangebyscore(f"{_PREFIX}seen", 0, _now() - 3 * EVERY):
        client.pipeline().hdel(_PREFIX, *gone).zrem(f"{_PREFIX}seen", *gone).execute()
    return [json.loads(about) for about in client.hvals(_PREFIX)]


def someone_has(agent: str, tool: str | None = None) -> bool:
    try:
        known = [one["agents"][agent] for one in alive() if agent in one["agents"]]
    except (redis.RedisError, OSError):
        return False
    return any(tool is None or tool in tools for tools in known)


def _now() -> int:
    """Valkey's clock, so that machines need not agree."""
    client: Any = live.client()
    return int(client.time()[0])
