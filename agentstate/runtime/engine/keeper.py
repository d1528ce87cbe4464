"""A small process beside each worker, which can tell a busy worker from a dead one.

A tool that holds Python's global lock silences every thread of its worker. So the worker says here
which leases it holds; they are renewed while it is silent but running, and end at once when it
dies. This module is that process, too, so it does not import Django.
"""

import json
import os
import pkgutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from signal import SIG_IGN, SIGINT, SIGTERM, signal
from typing import Any
from uuid import UUID

SILENT = 1.5  # Seconds without a word, after which the keeper renews.
HUNG = 600  # And after which it stops: the worker is not busy but stuck.


class LeaseKeeper:
    """The worker's handle on its keeper process."""

    def __init__(self, database: dict[str, Any], password_from: str, lease: timedelta) -> None:
        self._terms = [os.getpid(), database, password_from, lease.total_seconds()]
        self._writing = threading.Lock()
        self._process = self._start()

    def tell(self, held: list[tuple[UUID, int]]) -> None:
        """Say which leases the worker holds, as each run's id and epoch."""
        with self._writing, suppress(OSError):
            if self._process.poll() is not None:
                self._process = self._start()
            _write(self._process, held)

    def _start(self) -> subprocess.Popen:
        command = [sys.executable, "-P", __file__]  # By path, or all of agentstate is imported.
        _write(process := subprocess.Popen(command, stdin=subprocess.PIPE), self._terms)
        return process


def is_frozen(process_id: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b") ")[2][:1] in b"Tt"
    return False


def _write(process: subprocess.Popen, value: Any) -> None:
    assert process.stdin
    process.stdin.write(f"{json.dumps(value, default=str)}\n".encode())
    process.stdin.flush()


def _keep(worker: int, database: dict[str, Any], password_from: str, lease: float) -> None:
    held, heard_at, has_ended = [], time.monotonic(), threading.Event()

    def listen() -> None:
        nonlocal held, heard_at
        for line in sys.stdin:
            with suppress(ValueError):  # It died in mid-line.
                held, heard_at = json.loads(line), time.monotonic()
        has_ended.set()

    def renew(seconds: float) -> None:
        values = [[run for run, _ in held], [epoch for _, epoch in held], timedelta(0, seconds)]
        with suppress(Exception):  # Then the leases run out, as they would without a keeper.
            import psycopg  # Only now: it is most of this process's memory, and rarely needed.

            fresh = {"password": pkgutil.resolve_name(password_from)()} if password_from else {}
            with psycopg.connect(autocommit=True, **database | fresh) as connection:
                connection.execute("SELECT renew_leases(%s::uuid[], %s::int[], %s)", values)

    threading.Thread(target=listen, daemon=True).start()
    # A process that a tool has forked may keep the pipe open after the worker's death.
    while not has_ended.wait(0.5) and os.getppid() == worker:
        if held and SILENT < time.monotonic() - heard_at < HUNG and not is_frozen(worker):
            renew(lease)
    if held:
        renew(0)


if __name__ == "__main__":
    for number in (SIGINT, SIGTERM):  # It ends with its worker, which may have calls to finish.
        signal(number, SIG_IGN)
    _keep(*json.loads(sys.stdin.readline()))
    os._exit(0)  # The listener may still be reading.
