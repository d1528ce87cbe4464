"""Promises 1 and 2 on a running product, with real signals."""

import json
import re
import signal
import threading

import psutil
import pytest
import redis

from tests.support.bank import Bank
from tests.support.cluster import eventually
from tests.support.provider import Says

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def user(cluster):
    return cluster.api("demo-user")


@pytest.fixture(scope="module")
def admin(cluster):
    return cluster.api("demo-admin")


@pytest.fixture
def bank(cluster):
    return Bank(cluster.folder)


def call(user, tool, order):
    return user.ask("scripted", f'[["{tool}", {{"order": "{order}"}}]]')


def results(user, run):
    return [message["content"] for message in user.messages(run) if message["role"] == "tool"]


def keys(bank, order):
    return [key for paid, _, key in bank.entries if paid == order]


def test_a_payment_is_made_once_when_the_worker_dies_after_paying(user, admin, bank):
    bank.arm("once", "kill")
    run = call(user, "pay", "once")
    user.wait_for(run, "needs_attention")
    (unknown,) = admin.all("calls/", status="unknown", run=run["id"])
    assert keys(bank, "once") == [unknown["idempotency_key"]]

    admin.write(f"calls/{unknown['id']}/settlement/", happened=True, result="Paid.")
    user.wait_for(run, "completed")
    assert (results(user, run), len(keys(bank, "once"))) == (["Paid."], 1)


@pytest.mark.parametrize(
    ("tool", "result", "payments"),
    [
        ("look", "Saw look on attempt 2.", 0),
        ("pay_by_key", "Paid 59 for paybykey.", 2),
        ("pay_reconciled", "The bank has the payment for payreconciled.", 1),
        ("add_order", "Added addorder on attempt 2.", 0),
    ],
)
def test_other_calls_go_on_by_themselves_after_a_kill(cluster, user, bank, tool, result, payments):
    bank.arm(order := tool.replace("_", ""), "kill")
    user.wait_for(run := call(user, tool, order), "completed", 90)
    assert results(user, run) == [result]
    assert keys(bank, order) == keys(bank, order)[:1] * payments
    rows = cluster.sql("SELECT FROM demo_order WHERE number = %s", [order])
    assert len(rows) == (tool == "add_order")


def test_a_sub_agent_and_the_reads_beside_it_go_on_after_kills(user, bank):
    for order in ("beside", "below"):
        bank.arm(order, "kill")
    task = json.dumps([["pay_reconciled", {"order": "below"}]])
    calls = [
        ["look", {"order": "first"}],
        ["scripted", {"task": task}],
        ["look", {"order": "beside"}],
    ]
    user.wait_for(run := user.ask("delegating", json.dumps(calls)), "completed", 60)
    assert [result[:9] for result in results(user, run)] == ["Saw first", "Done.", "Saw besid"]
    assert (len(keys(bank, "below")), len(user.all("runs/", parent=run["id"]))) == (1, 1)


def test_a_frozen_worker_loses_its_run_and_its_late_result_settles_the_call(user, bank):
    bank.arm("frozen", "freeze")
    run = call(user, "pay", "frozen")
    try:
        user.wait_for(run, "needs_attention")
    finally:
        psutil.Process(int((bank.folder / "victim").read_text())).send_signal(signal.SIGCONT)
    user.wait_for(run, "completed")
    assert (results(user, run), len(keys(bank, "frozen"))) == (["Paid 59 for frozen."], 1)


def test_a_run_outlasts_its_lease_and_holds_no_connection_while_the_model_thinks(
    cluster, user, provider
):
    provider.script.append(Says("Slow answer", hold=(hold := threading.Event())))
    run = user.ask("modelled", "Hello")
    eventually(lambda: provider.requests)
    lease = "SELECT due_at FROM runtime_run WHERE id = %s"
    ((first_end,),) = cluster.sql(lease, [run["id"]])
    eventually(lambda: cluster.sql("SELECT now() > %s + interval '1s'", [first_end])[0][0])
    held = "SELECT FROM pg_stat_activity WHERE xact_start < now() - interval '3s'"
    assert cluster.sql(f"{held} AND usename = 'agentstate'") == []
    hold.set()
    user.wait_for(run, "completed")
    assert len(provider.requests) == 1


def test_a_message_is_accepted_and_run_though_valkey_is_killed_and_emptied(cluster, user):
    cluster.process.send_signal(signal.SIGSTOP)  # So that it stays down for now.
    try:
        (valkey,) = cluster.processes("valkey-server")
        valkey.kill()
        run = user.ask("scripted", "Hello")
    finally:
        cluster.process.send_signal(signal.SIGCONT)
    eventually(cluster.valkey.answers)
    redis.Redis.from_url(cluster.valkey.url).flushall()
    user.wait_for(run, "completed")


def test_a_message_is_accepted_and_run_though_valkey_is_frozen(cluster, user):
    user.wait_for(user.ask("scripted", "Before"), "completed")
    (valkey,) = cluster.processes("valkey-server")
    valkey.suspend()
    try:
        run = user.ask("scripted", "Hello")
    finally:
        valkey.resume()
    user.wait_for(run, "completed")


def test_a_run_goes_on_from_its_checkpoint_when_postgresql_crashes(cluster, user):
    run = user.ask("counter", "3000")
    eventually(lambda: user.read(f"runs/{run['id']}/")["steps"] > 50)
    for process in cluster.processes("postgres"):
        process.kill()
    statuses = set()
    eventually(lambda: statuses.add(user.get("runs/").status_code) or 200 in statuses, 60)
    assert statuses <= {200, 503}
    user.wait_for(run, "completed", 60)
    assert [m["content"] for m in user.messages(run)[1:]] == list(map(str, range(1, 3001)))


def test_the_web_server_and_the_scheduler_are_restarted(cluster, user):
    killed = cluster.processes("processes", " web") + cluster.processes("processes", " scheduler")
    for process in killed:
        process.kill()
    eventually(
        lambda: cluster.output.count("; restarting.") and not any(p.is_running() for p in killed)
    )
    user.wait_for(user.ask("scripted", "Hello"), "completed")
    assert len(killed) == 2
    assert cluster.processes("processes", " scheduler")
    assert "intact" in cluster.run("audit", "verify").stdout


def test_the_migration_goes_on_in_mid_copy_after_a_kill(cluster, user):
    run = user.ask("ruled-migrator", "Migrate 15,000 rows")
    eventually(lambda: any(call["progress"] for call in user.all("calls/", run=run["id"])), 120)
    for worker in cluster.workers():
        worker.kill()
    user.wait_for(run, "waiting", 120)
    assert re.fullmatch(r"Copied 15,000 rows, going on from row [\d,]+\.", results(user, run)[1])
    reviewer = cluster.api("demo-reviewer")
    (request,) = reviewer.all("approvals/", status="pending", tool="cut_over")
    reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
    user.wait_for(run, "completed")
    assert results(user, run)[-1] == "The new table is live, with 15,000 rows."
