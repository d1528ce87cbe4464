"""What the benchmarks share."""

import json
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from agentstate import installation
from agentstate.embedded.folder import DataFolder
from tests.support.cluster import AIRLINE, clean_environment


def recordings():
    if not AIRLINE.exists():
        raise SystemExit(f"The recorded conversations are not at {AIRLINE}; set SHARED_DATA.")
    return json.loads(AIRLINE.read_text())


def real_texts():
    return [m["content"] for c in recordings() for m in c["messages"][1:] if m["content"]]


@contextmanager
def product(agents="tests.support.agents"):
    """The product in this process, on fresh embedded services."""
    with tempfile.TemporaryDirectory() as folder:
        environment = clean_environment()
        os.environ.clear()
        os.environ.update(environment, AGENTSTATE_AGENTS=agents, BANK=folder)
        with installation.opened(DataFolder(Path(folder)), broker=True) as opened:
            from django.conf import settings

            import agentstate.celery  # noqa: F401

            settings.ALLOWED_HOSTS.append("testserver")
            yield opened


def timed(action):
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def p95(values):
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def p95_of(action, repeats=40):
    action()
    return p95([timed(action) for _ in range(repeats)])


def report(name, value, unit="", *, at_most=None):
    verdict = "" if at_most is None else f"  {'met' if value <= at_most else 'MISSED'} ({at_most})"
    print(f"{name:<64}{value:>10.2f} {unit:<4}{verdict}", flush=True)
