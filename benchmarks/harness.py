"""What the benchmarks share."""

import json
import os
import statistics
import tempfile
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psycopg

from agentstate.server import startup
from agentstate.server.embedded.folder import DataFolder
from tests.support.cluster import AIRLINE, clean_environment

LONG_CONVERSATIONS = AIRLINE.with_name("long-conversations.json")
ROLES = ["processes web", "processes worker", "processes scheduler", "postgres", "valkey"]


def recordings():
    if not AIRLINE.exists():
        raise SystemExit(f"The recorded conversations are not at {AIRLINE}; set SHARED_DATA.")
    return json.loads(AIRLINE.read_text())


def real_texts():
    return [m["content"] for c in recordings() for m in c["messages"][1:] if m["content"]]


def users_texts():
    return [m["content"] for c in recordings() for m in c["messages"] if m["role"] == "user"]


@contextmanager
def product(agents="tests.support.agents", **settings_given):
    """The product in this process, on fresh embedded services."""
    with tempfile.TemporaryDirectory() as folder:
        environment = clean_environment()
        os.environ.clear()
        os.environ.update(environment, AGENTSTATE_AGENTS=agents, BANK=folder, **settings_given)
        with startup.opened(DataFolder(Path(folder)), broker="checked") as opened:
            from django.conf import settings

            import agentstate.server.celery  # noqa: F401

            settings.ALLOWED_HOSTS.append("testserver")
            yield opened


def new_database(url):
    """For a peer, on the same server."""
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {(name := f'peer_{uuid.uuid4().hex}')}")
    return f"{url.rpartition('/')[0]}/{name}"


def stored(url, apart=()):
    """Bytes in all tables with their indexes: of the others, and of those `apart`."""
    query = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
    with psycopg.connect(url) as database:
        sizes = database.execute(query).fetchall()
    return [sum(size for name, size in sizes if (name in apart) == side) for side in (False, True)]


def cpu_by_role(cluster, *others):
    """Milliseconds of CPU that each kind of process has used so far."""
    used = Counter()
    for process in {*cluster.processes(), *others}:
        command = " ".join(process.cmdline())
        role = next((role for role in ROLES if role in command), "the rest")
        used[role.removeprefix("processes ")] += 1000 * sum(process.cpu_times()[:4])
    return used


def mean_step(stamps):
    return 1000 * (stamps[-1] - stamps[0]) / (len(stamps) - 1)


def spread(values):
    return f"({min(values):.2f} to {max(values):.2f})"


def timed(action):
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def p95(values):
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def p95_of(action, repeats=40):
    action()
    return p95([timed(action) for _ in range(repeats)])


def report(name, value, unit="", *, at_most=None, at_least=None):
    is_met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    target = at_most if at_least is None else at_least
    verdict = "" if target is None else f"  {'met' if is_met else 'MISSED'} ({target})"
    print(f"{name:<72}{value:>10.3f} {unit:<4}{verdict}", flush=True)
