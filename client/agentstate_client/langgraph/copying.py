"""Copies the threads of a PostgresSaver database. Running it again adds only what is new."""

import argparse
import sys
from collections import defaultdict
from typing import Any

import httpx
import psycopg
from langgraph.checkpoint.postgres import PostgresSaver

from agentstate_client import ApiError, Client
from agentstate_client.langgraph import Checkpointer

_CHECKPOINTS = (
    "SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints"
    " WHERE %(only)s::text[] IS NULL OR thread_id = ANY (%(only)s) ORDER BY 1, 3"
)
_WRITES = (
    "SELECT task_id, task_path, channel, type, blob FROM checkpoint_writes"
    " WHERE thread_id = %s AND checkpoint_ns = %s AND checkpoint_id = %s"
    " ORDER BY task_id, idx < 0, idx"
)


def copy_threads(url: str, target: Checkpointer, only: list[str] | None = None) -> tuple[int, int]:
    """Gives how many threads and checkpoints it read."""
    with PostgresSaver.from_conn_string(url) as source, psycopg.connect(url) as database:
        places = database.execute(_CHECKPOINTS, {"only": only}).fetchall()
        versions: dict[str, Any] = {}
        for place in places:
            names = dict(zip(["thread_id", "checkpoint_ns", "checkpoint_id"], place, strict=True))
            if not (found := source.get_tuple({"configurable": names})):
                continue
            parent = found.parent_config or {"configurable": names | {"checkpoint_id": None}}
            before = versions.get(parent["configurable"]["checkpoint_id"], {})
            now = versions[place[2]] = found.checkpoint["channel_versions"]
            changed = {
                name: version for name, version in now.items() if before.get(name) != version
            }
            target.put(parent, found.checkpoint, found.metadata, changed)
            tasks = defaultdict(list)
            for task, path, channel, kind, blob in database.execute(_WRITES, place):
                tasks[task, path].append((channel, source.serde.loads_typed((kind, blob))))
            for (task, path), writes in tasks.items():
                target.put_writes(found.config, writes, task, path)
    return len({place[0] for place in places}), len(places)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="It reads AGENTSTATE_URL and AGENTSTATE_KEY."
    )
    parser.add_argument("database", help="postgresql://USER:PASSWORD@HOST:PORT/NAME")
    parser.add_argument("--thread", action="append", help="Only this thread; may be repeated.")
    parser.add_argument("--user", help="With a service key: whose threads they become.")
    parser.add_argument("--agent", default="langgraph", help="The name that the pages show.")
    given = parser.parse_args()
    try:
        target = Checkpointer(Client(user=given.user), agent=given.agent)
        threads, checkpoints = copy_threads(given.database, target, given.thread)
    except (ValueError, ApiError, httpx.HTTPError, psycopg.Error) as error:
        sys.exit(f"agentstate-copy-threads: {error}")
    print(f"Copied {checkpoints:,} checkpoints of {threads:,} threads.")


if __name__ == "__main__":
    main()
