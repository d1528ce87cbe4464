"""One seed: users, a reviewer and schedules keep an installation at work while faults strike."""

import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import psycopg

from agentstate_client import ApiError, Client
from benchmarks.chaos import checks, orders
from benchmarks.chaos.bank import Bank
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.ways import PATIENCE, Ways
from tests.support import releases
from tests.support.cluster import Cluster, eventually

FAULTS_A_STAGE = 200  # Of a deploy: on release 0.1 alone, and on both releases.
FAULTS_AN_ORDER = 10
MOST_OPEN = 30  # Runs. Beyond it the faults pause: to keep it down would prove nothing.
SCHEDULES = 8
REPORT_EVERY = 250
_OPEN = "SELECT FROM runtime_run WHERE finished_at ISNULL"


class Trial:
    def __init__(self, folder, seed, pause):
        self.folder, self.bank, self.chance = Path(folder), Bank(folder), random.Random(seed)
        self.cluster = self._cluster("benchmarks.chaos.later_agents")
        self.faults = Faults(self.cluster, seed, pause)
        self.sent, self.remembered, self.sending, self.ways_used = [], [], [], Counter()
        self.is_over, self.has_people, self.settled = threading.Event(), False, set()

    def run(self, faults, *, is_deploy):
        with ExitStack() as self._stack:
            self._threads = ThreadPoolExecutor(200)
            self._stack.callback(self._threads.shutdown, wait=False)  # A failure is told at once.
            self._stack.callback(self.is_over.set)
            if is_deploy:
                self._deploy(FAULTS_A_STAGE)
            with self.cluster:
                self._add_people(self.faults.cluster)
                self.faults.cluster = self.cluster
                schedule = {"agent": "clock", "content": "Tick", "cron": "* * * * *"}
                made = [self.user.request("POST", "schedules/", schedule) for _ in range(SCHEDULES)]
                self._strike_until(faults)
                for one in made:
                    self.user.request("POST", f"schedules/{one['id']}/pause/")
                return self._check()

    def _deploy(self, faults):
        old = self._cluster(Path(__file__).with_name("agents.py"))
        releases.run_0_1_instead(old, self.cluster)
        bank = Path(__file__).with_name("bank.py")  # Its agents import this.
        (old.cwd / "benchmarks/chaos.py").unlink()
        (old.cwd / "benchmarks/chaos").mkdir()
        (old.cwd / "benchmarks/chaos/bank.py").write_text(bank.read_text())
        with old:
            self.faults.cluster = old
            self._add_people(old)
            self._strike_until(faults, on_release_0_1=True)
            eventually(lambda: not self.cluster.run("migrate", check=False).returncode, 120)
            try:
                self._keep_running(beside := ["worker", "scheduler"])
                eventually(lambda: all(one.num_threads() > 4 for one in self.faults.others), 120)
                self._strike_until(2 * faults, on_release_0_1=True, beside=beside)
            finally:
                for process in self.faults.others:
                    process.kill()
                self.faults.others = []
            assert self.faults.on_others, "No process of this release worked beside release 0.1."

    def _cluster(self, agents):
        settings = {"BANK": self.folder, "AGENTSTATE_EMBEDDINGS": "none"}
        return Cluster(self.folder, "--workers", 3, AGENTSTATE_AGENTS=agents, **settings)

    def _add_people(self, cluster):
        if self.has_people:
            return
        self.has_people = True
        for role in ("user", "reviewer", "admin"):
            cluster.member(role, role)
            setattr(self, role, Client(cluster.url, cluster.key(role), patience=PATIENCE))
        self.ways = Ways(cluster.url, cluster.key("user"))
        self.attending = self._threads.submit(self._attend)

    def _strike_until(self, total, *, on_release_0_1=False, beside=()):
        """Orders are let in as faults happen, so that every fault meets work."""
        with suppress(psycopg.OperationalError):
            self.faults.cluster.sql("CHECKPOINT")  # Or a recovery would replay the migrations.
        while (done := self.faults.done.total()) < total:
            if len(self.sent) * FAULTS_AN_ORDER <= done:
                eventually(self._is_keeping_up, 240, 0.3)
                self._send_one(on_release_0_1)
            self._keep_running(beside)
            self.faults.strike()
            if self.faults.done.total() > done and (done + 1) % REPORT_EVERY == 0:
                self._report()

    def _is_keeping_up(self):
        with suppress(psycopg.OperationalError):
            return len(self.faults.cluster.sql(_OPEN)) <= MOST_OPEN
        return False

    def _report(self):
        waiting = sum(not one.done() for one in self.sending)
        counts = f"{self.faults.done.total()} faults, {self.bank.size} effects"
        print(f"{time.strftime('%X')} {counts}, {waiting} requests open", flush=True)

    def _keep_running(self, roles):
        others = self.faults.others
        for index, role in enumerate(roles):
            if index == len(others) or others[index].poll() is not None:
                command = [self.cluster.python, "-m", "agentstate", role]
                log = self._stack.enter_context((self.folder / "beside.log").open("a"))
                options = {
                    "env": self.cluster.joining,
                    "stdout": log,
                    "stderr": subprocess.STDOUT,
                }
                others[index : index + 1] = [psutil.Popen(command, cwd=self.cluster.cwd, **options)]

    def _send_one(self, on_release_0_1):
        order = orders.order(len(self.sent), self.chance, on_release_0_1=on_release_0_1)
        way = "rest" if on_release_0_1 else self.chance.choice(Ways.NAMES)
        way = "langgraph" if order.agent == "graph" else way
        ways = [way] if on_release_0_1 or len(self.sent) % 8 else [way, "mcp"]
        self.sent.append(order)
        self.remembered += [order.name] * ("mcp" in ways)
        self.ways_used.update(ways)
        self.sending += [self._threads.submit(getattr(self.ways, one), order) for one in ways]

    def _attend(self):
        while not self.is_over.wait(1):
            for request in self.reviewer.request("GET", "approvals/", status="pending")["results"]:
                verdict = (
                    "approve" if orders.is_approved(request["arguments"]["order"]) else "reject"
                )
                with suppress(ApiError):  # Its first try went through, and the answer was lost.
                    path = f"approvals/{request['id']}/decision/"
                    self.reviewer.request("POST", path, {"decision": verdict})
            for run in self.user.request("GET", "runs/", status="waiting")["results"]:
                if question := run.get("question"):
                    self.user.send(run["conversation"], orders.answer_to(question), key=run["id"])
            self._settle()

    def _settle(self):
        """Only where a tool has no reconcile. Any other run that needs an admin stays as it is."""
        with suppress(psycopg.OperationalError):
            for (call,) in self.faults.cluster.sql(checks.TO_SETTLE):
                settlement = {"happened": self.bank.has_paid(call)}
                with suppress(ApiError):  # A late result has settled it, or the answer was lost.
                    self.admin.request("POST", f"calls/{call}/settlement/", settlement)
                self.settled.add(call)

    def _check(self):
        self._wait_for_rest()
        self.is_over.set()
        self.attending.result()
        problems = checks.in_the_end(self.cluster, self.bank, self.sent, self.remembered)
        failed = [one for one in self.sending if not one.done() or one.exception()]
        problems["requests that were never acknowledged"] = len(failed)
        for one in failed[:5]:
            print(repr(one.exception()) if one.done() else "A request is still open.")
        figures = {
            "faults": self.faults.done.total(),
            **{f"    {name}": self.faults.done[name] for name in Faults.WEIGHTS},
            "faults of this release's processes beside release 0.1": self.faults.on_others,
            "requests acknowledged": self.ways_used.total(),
            **{f"    {name}": self.ways_used[name] for name in (*Ways.NAMES, "mcp")},
            **checks.figures(self.cluster, self.bank),
            "unknown outcomes with no reconcile, settled by an admin": len(self.settled),
        }
        return figures, problems

    def _wait_for_rest(self):
        def is_at_rest():
            with suppress(psycopg.OperationalError):
                return all(one.done() for one in self.sending) and not self.cluster.sql(_OPEN)
            return False

        with suppress(TimeoutError):  # The checks name what is left.
            eventually(is_at_rest, 240, 0.5)
