"""One run's trouble stays its own: real workers, beside tools that exit, hog and block."""

import json
import uuid

import psutil
import pytest

from tests.support.bank import Bank
from tests.support.cluster import Cluster, eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("neighbours")]


class Street:
    def __init__(self, cluster):
        self.cluster, self.bank = cluster, Bank(cluster.folder)
        self.user, self.admin = cluster.member("user"), cluster.member("admin", "admin")

    def call(self, tool, **arguments):
        return self.user.ask("troubled", json.dumps([[tool, arguments]]))

    def result(self, run, status="completed"):
        self.user.wait_for(run, status, 90)
        return next(m["content"] for m in self.user.messages(run) if m["role"] == "tool")

    def processes_of(self, what):
        return [int(pid) for noted, pid in self.bank.payments if noted == what]

    def workers(self):
        eventually(lambda: len(self.cluster.workers()) == 2)
        return {worker.pid for worker in self.cluster.workers()}

    def neighbours(self, count):
        """They are in mid-payment. Gives a function that lets them end, and checks them."""
        order = uuid.uuid4().hex
        runs = [self.call("pay_slowly", order=order) for _ in range(count)]
        eventually(lambda: len(self.processes_of(order)) == count, 90)

        def are_unharmed():
            (self.cluster.folder / order).touch()
            assert [self.result(run) for run in runs] == ["Paid."] * count
            assert len(self.processes_of(order)) == count
            doubted = {e["run_id"] for e in self.admin.all("audit/", action="tool.outcome_unknown")}
            return doubted.isdisjoint(run["id"] for run in runs)

        return are_unharmed


@pytest.fixture(scope="module")
def street(tmp_path_factory, demo_data):
    folder = tmp_path_factory.mktemp("street")
    options = ["--agents", "tests.support.troublemakers"]
    settings = {"BANK": folder, "AGENTSTATE_EMBEDDINGS": "none"}
    with Cluster(folder, *options, copy_of=demo_data, **settings) as cluster:
        yield Street(cluster)


def test_a_tool_that_asks_for_a_process_of_its_own_takes_nobody_with_it(street):
    workers, are_unharmed = street.workers(), street.neighbours(5)
    street.user.wait_for(run := street.call("exit_apart"), "needs_attention")
    (event,) = street.admin.all("audit/", action="tool.outcome_unknown", tool="exit_apart")
    assert (event["run_id"], event["content"]["cause"]) == (
        run["id"],
        "Its process ended (exit status 3).",
    )
    assert (are_unharmed(), street.workers()) == (True, workers)


def test_in_its_own_process_a_tool_has_its_approval_its_progress_and_its_state(street):
    street.user.wait_for(run := street.call("work_apart"), "waiting")
    (request,) = street.admin.all("approvals/", status="pending")
    street.admin.write(f"approvals/{request['id']}/decision/", decision="approve")
    assert int(street.result(run)) not in street.workers()
    branch = street.user.read(f"conversations/{run['conversation']}/branches/1/")
    assert branch["state"] == {"was": "apart"}
    assert street.admin.read(f"approvals/{request['id']}/")["status"] == "executed"


def test_in_its_own_process_an_overdue_tool_is_ended(street):
    assert "It took over 0.5 seconds." in street.result(street.call("spin_apart"))
    assert not any(map(psutil.pid_exists, street.processes_of("spin_apart")))


def test_a_worker_whose_global_lock_is_held_is_not_taken_for_dead(street):
    are_unharmed = street.neighbours(30)
    assert street.result(street.call("hold_the_lock", seconds=9)) == "Matched."
    assert are_unharmed()
    assert street.processes_of("hold_the_lock")[0] in street.workers()


def test_a_blocking_async_tool_times_no_neighbour_out_and_is_then_kept_apart(street):
    order = uuid.uuid4().hex
    quick = [street.call("pay_quickly", order=order) for _ in range(3)]
    blocking = street.call("block_the_loop", seconds=4)
    quick += [street.call("pay_quickly", order=order) for _ in range(3)]
    assert [street.result(run) for run in quick] == ["Paid."] * 6
    assert street.admin.all("audit/", action="tool.outcome_unknown", tool="pay_quickly") == []
    assert int(street.result(blocking)) in street.workers()
    assert int(street.result(street.call("block_the_loop", seconds=0))) not in street.workers()


def test_a_tool_that_exits_kills_one_worker_and_then_only_itself(street):
    before = street.workers()
    assert "Its process ended (exit status 1)." in street.result(street.call("exit_reading"))
    after, are_unharmed = street.workers(), street.neighbours(5)
    for run in [street.call("exit_reading") for _ in range(3)]:
        assert "It changed nothing." in street.result(run)
    assert (are_unharmed(), street.workers(), len(before - after)) == (True, after, 1)


def test_a_step_that_exits_kills_one_worker_and_its_run_alone_is_set_aside(street):
    before, run = street.workers(), street.user.ask("exiting", "Hello")
    assert "in a process of its own" in street.user.wait_for(run, "needs_attention")["detail"]
    assert len(before - street.workers()) == 1
