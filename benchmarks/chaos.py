"""Drives runs with outside effects through several workers while everything is made to fail."""

import argparse
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import psutil
import psycopg
import redis

from agentstate_client import ApiError, Client
from tests.support.bank import Bank
from tests.support.cluster import Cluster, eventually

PATIENT = timedelta(minutes=10)
OPEN = "SELECT count(*) FROM runtime_run WHERE finished_at IS NULL AND status <> 'needs_attention'"


class Faults:
    """Each gives a true value if it found something to hit. They touch only this cluster."""

    WEIGHTS = {
        "kill_worker": 5,
        "freeze_worker": 2,
        "kill_web": 1,
        "kill_scheduler": 1,
        "empty_valkey": 4,
        "kill_valkey": 2,
        "crash_postgres": 1,
        "cut_connections": 4,
    }

    def __init__(self, cluster, seed):
        self.cluster, self.random, self.done = cluster, random.Random(seed), Counter()

    def strike(self):
        (name,) = self.random.choices(list(self.WEIGHTS), list(self.WEIGHTS.values()))
        with suppress(psutil.Error, psycopg.OperationalError, redis.RedisError):
            self.done[name] += bool(getattr(self, name)())
        time.sleep(self.random.uniform(0.5, 3.5))

    def kill_worker(self):
        return self._signal(self._working(), signal.SIGKILL)

    def freeze_worker(self):
        if worker := self._signal(self._working(), signal.SIGSTOP):
            threading.Timer(self.random.uniform(2, 12), self._thaw, [worker]).start()
        return worker

    def kill_web(self):
        return self._signal(
            self.cluster.processes("agentstate.server.processes", " web"), signal.SIGKILL
        )

    def kill_scheduler(self):
        return self._signal(self.cluster.processes("processes", " scheduler"), signal.SIGKILL)

    def empty_valkey(self):
        with redis.Redis.from_url(self.cluster.valkey.url) as valkey:
            return valkey.flushall()

    def kill_valkey(self):
        return self._signal(self.cluster.processes("valkey-server"), signal.SIGKILL)

    def crash_postgres(self):
        return self._signal(self.cluster.processes("bin/postgres"), signal.SIGKILL)

    def cut_connections(self):
        cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'agentstate'"
        return self.cluster.sql(cut)

    def _working(self):
        """One that is still starting holds nothing, so it would be a fault in name only."""
        return [
            w for w in self.cluster.workers() if w.num_threads() > 5 and w.status() != "stopped"
        ]

    def _signal(self, processes, number):
        if victim := processes and self.random.choice(processes):
            victim.send_signal(number)
        return victim

    def _thaw(self, worker):
        with suppress(psutil.Error):
            worker.send_signal(signal.SIGCONT)


class Chaos:
    def __init__(self, cluster, runs, faults, seed):
        self.cluster, self.runs, self.wanted = cluster, runs, faults
        self.faults, self.bank = Faults(cluster, seed), Bank(cluster.folder)
        self.acknowledged, self.approved, self.is_over = {}, {}, threading.Event()
        for role in ("user", "reviewer", "admin"):
            cluster.member(role, role)
            setattr(self, role, Client(cluster.url, cluster.key(role), patience=PATIENT))

    def run(self):
        with ThreadPoolExecutor(10) as threads:
            reviewing = threads.submit(self.review)
            try:
                sending = [threads.submit(self.send, order) for order in range(self.runs)]
                while self.faults.done.total() < self.wanted:
                    self.faults.strike()
                for sent in sending:
                    sent.result()
                eventually(self.is_settled, 600, 1)
            finally:
                self.is_over.set()
            reviewing.result()
        return self.check()

    def send(self, order):
        # Orders are let in as faults happen, so that every fault meets work.
        share = order * self.wanted // self.runs
        eventually(lambda: self.faults.done.total() >= share or self.is_over.is_set(), 3600)
        conversation = self.user.start("shop")["id"]
        self.acknowledged[str(order)] = self.user.send(conversation, str(order))["run"]["id"]

    def review(self):
        while not self.is_over.wait(0.5):
            for request in self.reviewer.request("GET", "approvals/", status="pending")["results"]:
                order = request["arguments"]["order"]
                verdict = "reject" if order.endswith("3") else "approve"
                self.approved.setdefault(order, verdict == "approve")
                with suppress(ApiError):  # Its first try went through, and the answer was lost.
                    self.reviewer.request(
                        "POST", f"approvals/{request['id']}/decision/", {"decision": verdict}
                    )

    def is_settled(self):
        with suppress(psycopg.OperationalError):
            return self.cluster.sql(OPEN) == [(0,)]
        return False

    def check(self):
        sql, entries = self.cluster.sql, self.bank.entries
        once = Counter(what for what, _, _ in entries if not what.startswith("reserve"))
        keys = Counter(what for what, _ in {(what, key) for what, _, key in entries})
        said = Counter(
            text
            for (text,) in sql(
                "SELECT payload ->> 'content' FROM conversations_checkpoint WHERE position = 1"
            )
        )
        runs = {str(pk): rest for pk, *rest in sql("SELECT id, status, detail FROM runtime_run")}
        calls = {str(pk): status for pk, status in sql("SELECT id, status FROM runtime_toolcall")}
        succeeded = {key for key, status in calls.items() if status == "succeeded"}
        unknown = {key for key, status in calls.items() if status == "unknown"}
        for why in {detail for status, detail in runs.values() if status == "failed"}:
            print(f"A run failed: {why}\n{self.cluster.output.partition('failed.')[2][:5000]}")
        ran = {key for _, _, key in entries}
        figures = {
            "acknowledged messages": len(self.acknowledged),
            "faults": self.faults.done.total(),
            **{f"    {name}": count for name, count in sorted(self.faults.done.items())},
            "effects": len(entries),
            **{f"runs {status}": n for status, n in Counter(s for s, _ in runs.values()).items()},
            **{f"calls {status}": count for status, count in Counter(calls.values()).items()},
        }
        problems = {
            "messages lost or doubled": sum(said[order] != 1 for order in self.acknowledged),
            "runs lost": sum(run not in runs for run in self.acknowledged.values()),
            "once effects done twice": sum(count > 1 for count in once.values()),
            "idempotent effects under two keys": sum(count > 1 for count in keys.values()),
            "effects without approval": sum(
                not self.approved.get(what.split()[1]) for what in once if what.startswith("refund")
            ),
            "effects that the ledger denies or invents": len((ran - unknown) ^ succeeded),
            "runs failed, set aside or stuck with no unknown outcome": sum(
                status != "completed" and not detail.startswith("It is not known")
                for status, detail in runs.values()
            ),
            "breaks in the audit chain": self.cluster.run(
                "audit", "verify", check=False
            ).returncode,
        }
        return figures, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        starting = ["--agents", "benchmarks.chaos_agents", "--workers", 3]
        with Cluster(folder, *starting, BANK=folder, AGENTSTATE_EMBEDDINGS="none") as cluster:
            figures, problems = Chaos(cluster, options.runs, options.faults, options.seed).run()
    for name, count in (figures | problems).items():
        print(f"{name:<60}{count:>6}")
    raise SystemExit(any(problems.values()))


if __name__ == "__main__":
    main()
