"""What is done to an installation. It touches only the processes that the benchmark started."""

import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import psycopg
import redis

OURS = "usename = 'agentstate' AND backend_type = 'client backend'"


class Faults:
    """A fault counts only if it found something to hit."""

    # Starting a process again takes far longer than any other recovery, so kills are rarer.
    WEIGHTS = {
        "kill_worker": 8,
        "freeze_worker": 40,
        "stop_worker": 2,
        "kill_web": 4,
        "freeze_web": 15,
        "kill_scheduler": 6,
        "freeze_scheduler": 15,
        "empty_valkey": 70,
        "kill_valkey": 4,
        "freeze_valkey": 8,
        "crash_postgres": 2,
        "cut_all_connections": 25,
        "cut_a_busy_connection": 150,
    }

    def __init__(self, cluster, seed, pause):
        self.cluster, self.random, self.done = cluster, random.Random(seed), Counter()
        self._pause = pause

    def strike(self):
        (name,) = self.random.choices([*self.WEIGHTS], [*self.WEIGHTS.values()])
        with suppress(psutil.Error, psycopg.OperationalError, redis.RedisError):
            if getattr(self, name)():
                self.done[name] += 1
                time.sleep(self.random.uniform(0, 2 * self._pause))

    def kill_worker(self):
        return self._signal("worker", signal.SIGKILL)

    def freeze_worker(self):
        return self._freeze("worker", self.random.choice([1, 1, 1, 1, 1, 12]))  # A lease lasts 6 s.

    def stop_worker(self):
        return self._signal("worker", signal.SIGTERM)

    def kill_web(self):
        return self._signal("web", signal.SIGKILL)

    def freeze_web(self):
        return self._freeze("web", 1)

    def kill_scheduler(self):
        return self._signal("scheduler", signal.SIGKILL)

    def freeze_scheduler(self):
        return self._freeze("scheduler", 3)

    def empty_valkey(self):
        with redis.Redis.from_url(
            self.cluster.valkey.url, socket_timeout=0.2, retry=None
        ) as valkey:
            return valkey.flushall()

    def kill_valkey(self):
        return self.cluster.valkey.answers() and self._signal("valkey-server", signal.SIGKILL)

    def freeze_valkey(self):
        return self._freeze("valkey-server", 1.5)

    def crash_postgres(self):
        return self.cluster.sql("SELECT") and self._signal("bin/postgres", signal.SIGKILL)

    def cut_all_connections(self):
        return self._cut(OURS)

    def cut_a_busy_connection(self):
        """One that is in a statement or a transaction, if there is one within a moment."""
        with psycopg.connect(self.cluster.postgres.superuser_url(), autocommit=True) as database:
            busy = _CUT.format(f"{OURS} AND state <> 'idle' LIMIT 1")
            return any(database.execute(busy).fetchall() or time.sleep(0.002) for _ in range(50))

    def _cut(self, which):
        return self.cluster.sql(_CUT.format(which))

    def _freeze(self, role, longest):
        if victim := self._signal(role, signal.SIGSTOP):
            threading.Timer(self.random.uniform(0.3, 1) * longest, _thaw, [victim]).start()
        return victim

    def _signal(self, role, number):
        if victim := (found := self._at_work(role)) and self.random.choice(found):
            victim.send_signal(number)
        return victim

    def _at_work(self, role):
        """A process that is still starting holds nothing, so it would be a fault in name only."""
        is_ours, found = role in {"web", "worker", "scheduler"}, []
        for process in psutil.Process(self.cluster.process.pid).children():
            with suppress(psutil.Error):
                words = " ".join(process.cmdline())
                has_begun = not is_ours or process.num_threads() > (6 if role == "worker" else 4)
                has_role = (f" {role}" if is_ours else role) in words
                if has_role and has_begun and process.status() != "stopped":
                    found.append(process)
        return found


_CUT = "SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM pg_stat_activity WHERE {}) victims"


def _thaw(process):
    with suppress(psutil.Error):
        process.send_signal(signal.SIGCONT)
