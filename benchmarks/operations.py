"""The running product: warm start, idle memory, recovery from a kill, and decision to tool."""

import tempfile
import time

import psutil

from benchmarks.harness import p95, report, timed
from tests.support.bank import Bank
from tests.support.cluster import Cluster, eventually
from tests.support.provider import Provider


def idle_memory(cluster):
    """Proportional set size: a page that several processes share counts once."""
    time.sleep(15)
    processes = [psutil.Process(cluster.process.pid), *cluster.processes()]
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def recovery(cluster, user, number):
    bank = Bank(cluster.folder)
    bank.arm(str(number), "kill")
    user.wait_for(run := user.ask("scripted", f'[["look", {{"order": "{number}"}}]]'), "completed")
    query = "SELECT extract(epoch FROM finished_at) FROM runtime_toolcall WHERE run_id = %s"
    return float(cluster.sql(query, [run["id"]])[0][0]) - (bank.folder / "victim").stat().st_mtime


def decision_to_tool(cluster, user, reviewer):
    """From before the reviewer's request is sent to the tool's own write."""
    user.wait_for(run := user.ask("scripted", '[["refund", {"order": "x"}]]'), "waiting")
    (request,) = reviewer.all("approvals/", status="pending")
    payments, start = cluster.folder / "payments", time.time()
    reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
    eventually(lambda: payments.exists() and payments.stat().st_mtime > start, pause=0.01)
    user.wait_for(run, "completed")
    return 1000 * (payments.stat().st_mtime - start)


def main():
    with tempfile.TemporaryDirectory() as folder, Provider() as provider:
        with Cluster(folder, "--demo") as cluster:
            report("idle memory", idle_memory(cluster), "MiB", at_most=400)
        options = ["--demo", "--agents", "tests.support.agents"]
        cluster = Cluster(folder, *options, BANK=folder, **provider.environment)
        try:
            report("warm start, with a model set", timed(cluster.start) / 1000, "s", at_most=4)
            report("idle memory, with a model set", idle_memory(cluster), "MiB", at_most=400)
            user, reviewer = cluster.api("demo-user"), cluster.api("demo-reviewer")
            waits = [decision_to_tool(cluster, user, reviewer) for _ in range(100)]
            report("decision to tool, p95 of 100", p95(waits), "ms", at_most=250)
            worst = max(recovery(cluster, user, number) for number in range(5))
            report("kill to the run moving again, worst of 5", worst, "s", at_most=10)
        finally:
            cluster.stop()


if __name__ == "__main__":
    main()
