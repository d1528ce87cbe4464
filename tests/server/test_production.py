"""A backup of the embedded database moves to PostgreSQL 15 behind PgBouncer, and runs there as
separate processes. The tests share that installation, in this order."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import httpx
import psycopg
import pytest

from agentstate.operations import installing
from agentstate.server.embedded.folder import DataFolder
from agentstate.server.embedded.valkey import Valkey
from tests.support.bank import Bank
from tests.support.cluster import Cluster, eventually
from tests.support.people import signed
from tests.support.production import Collector, Machines, Postgres15, pgbouncer
from tests.support.provider import Provider, Says

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("production")]


@pytest.fixture(scope="module")
def before(tmp_path_factory, demo_data):
    """What an embedded installation held, and its backup."""
    folder = tmp_path_factory.mktemp("embedded")
    options = ["--agents", "tests.support.agents", "--demo", "--workers", 1]
    settings = {"BANK": folder, "AGENTSTATE_EMBEDDINGS": "none"}
    with Cluster(folder, *options, copy_of=demo_data, **settings) as old:
        user = old.api("demo-user")

        old.file = user.wait_for(
            user.ask("scripted", '[["produce", {"kind": "file"}]]'), "completed"
        )
        user.write("memories/", text="Odd\0 text survives")
        old.cold = user.wait_for(user.ask("scripted", "Soon frozen"), "completed")
        old.waiting = user.wait_for(user.ask("scripted", '[["refund", {"order": "1"}]]'), "waiting")
        old.hook = user.write("hooks/", agent="counter")
        user.write("schedules/", agent="scripted", content="Hi", cron="@yearly")
        freeze = (
            "from agentstate.accounts import scope\n"
            "from agentstate.conversations import changes, cold\n"
            f"with scope.everywhere(): cold.freeze(changes.lock('{old.cold['conversation']}'))"
        )
        old.run("shell", "-c", freeze)
        old.run("backup", folder / "backup.zip")
    return old


@pytest.fixture(scope="module")
def moved(before, tmp_path_factory):
    folder = tmp_path_factory.mktemp("production")
    database, valkey = (
        Postgres15(DataFolder(folder / "servers")),
        Valkey(DataFolder(folder / "servers")),
    )
    with ExitStack() as stack:
        for service in (database, valkey):
            stack.enter_context(service.in_use())
        provider, collector = stack.enter_context(Provider()), stack.enter_context(Collector())
        (folder / "password").write_text(database.password)
        machines = Machines(
            folder,
            DATABASE_URL=stack.enter_context(pgbouncer(database, folder)),
            AGENTSTATE_DATABASE_PASSWORD_FROM="tests.support.passwords:current",
            PASSWORD_FILE=folder / "password",
            REDIS_URL=valkey.url,
            AGENTSTATE_SECRET_KEY="the same on every machine, and long enough for Django too",
            AGENTSTATE_ENCRYPTION_KEYS=DataFolder(before.folder / "data").secret("secret_key"),
            AGENTSTATE_STORAGE=folder / "files",
            AGENTSTATE_AGENTS="tests.support.agents",
            AGENTSTATE_EMBEDDINGS="openai:letters",
            AGENTSTATE_METRICS_TOKEN="scraper",
            AGENTSTATE_LOG_LEVEL="info",
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
            OTEL_BSP_SCHEDULE_DELAY=100,
            BANK=folder,
            **provider.environment,
        )
        vars(machines).update(
            keys=before.keys,
            database=database,
            broker=valkey,
            provider=provider,
            collector=collector,
        )
        machines.restored = machines.run("restore", before.folder / "backup.zip").stdout
        yield stack.enter_context(machines)


@pytest.fixture
def user(moved):
    return moved.api("demo-user")


def test_the_backup_is_whole_and_its_unfinished_run_waits_for_an_admin(before, moved, user):
    (file,) = user.messages(before.file)[2]["artifacts"]
    path = f"conversations/{before.file['conversation']}/artifacts/{file['id']}/"
    assert user.get(path).text == "x,y\n1,2"
    assert user.messages(before.cold)[0]["content"] == "Soon frozen"
    # By its letters, so its vector has been stored and read by a pgvector that has no halfvec.
    (found, *_) = eventually(lambda: user.all("memories/search/", q="sevivrus", only="memories"))
    assert found["text"] == "Odd\0 text survives"
    assert len(user.all("conversations/", q="frozen")) == 1
    assert "under Runs: 1." in moved.restored

    reviewer, admin = moved.api("demo-reviewer"), moved.api("demo-admin")
    reviewer.write(f"approvals/{reviewer.all('approvals/')[0]['id']}/decision/", decision="approve")
    assert "Restored from a backup" in user.wait_for(before.waiting, "needs_attention")["detail"]
    assert user.post(f"runs/{before.waiting['id']}/retry/").status_code == 403
    assert Bank(moved.folder).payments == []
    admin.write(f"runs/{before.waiting['id']}/resume/")
    user.wait_for(before.waiting, "completed", 60)
    assert Bank(moved.folder).payments == [("1", "59")]
    assert "intact" in moved.run("audit", "verify").stdout


def test_its_schedule_is_paused_and_the_old_key_opens_its_secrets(before, moved, user):
    assert [schedule["status"] for schedule in user.all("schedules/")] == ["paused"]
    assert "until their owners resume them: 1." in moved.restored
    body, headers = signed(before.hook, 1)
    address = f"{moved.url}/hooks/{before.hook['id']}/"
    delivered = httpx.post(address, content=body, headers=headers, trust_env=False)
    user.wait_for({"id": delivered.json()["run"]}, "completed", 60)


def test_processes_that_start_together_do_not_use_up_the_pool(moved, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url := moved.environment["DATABASE_URL"])
    monkeypatch.setenv("PGPASSWORD", moved.database.password)

    def start(number):
        with installing._migration_lock(), psycopg.connect(url) as database:
            return database.execute("SELECT %s, pg_sleep(0.1)", [number]).fetchone()[0]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(start, range(8))) == list(range(8))


def test_a_restore_refuses_a_database_in_use_and_a_file_that_is_no_backup(before, moved):
    assert "in use" in moved.run("restore", before.folder / "backup.zip", check=False).stderr
    assert "not a whole backup" in moved.run("restore", moved.log, check=False).stderr


def test_row_level_security_holds_on_connections_that_everyone_shares(before, moved, user):
    statuses, path = set(), f"conversations/{before.file['conversation']}/"

    def ask(name):
        statuses.update((name, moved.api(name).get(path).status_code) for _ in range(15))

    threads = [
        threading.Thread(target=ask, args=[name]) for name in ["demo-user", "demo-reviewer"] * 3
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert statuses == {("demo-user", 200), ("demo-reviewer", 404)}
    assert moved.sql("SELECT current_setting('server_version_num')::int / 10000") == [(15,)]


def test_metrics_spans_and_logs_tell_of_a_run_and_not_of_its_content(moved, user):
    moved.provider.script += [
        Says(calls=[("c", "note", {"key": "xyzzyzork", "fail": True})]),
        Says("xyzzyzork"),
    ]
    user.wait_for(run := user.ask("modelled", "xyzzyzork"), "completed")
    assert moved.status("metrics") == 401
    metrics = httpx.get(
        f"{moved.url}/metrics", headers={"Authorization": "Bearer scraper"}, trust_env=False
    ).text
    for line in [
        'agentstate_runs{status="waiting"} 0.0',
        'agentstate_processes{role="worker"} 1.0',
        "request_seconds",
    ]:
        assert line in metrics
    names = [b"invoke_agent modelled", b"chat recorded", b"execute_tool note"]
    eventually(lambda: all(name in moved.collector.received for name in names))
    eventually(lambda: f"Run {run['id']} of modelled is completed." in moved.output)
    lines = list(map(json.loads, moved.output.splitlines()))
    assert any(line.get("error") == "ValueError" and line["trace_id"] for line in lines)
    everything = metrics + moved.output + moved.collector.received.decode("latin-1")
    for secret in ("xyzzyzork", "No such luck", moved.database.password, moved.keys["demo-user"]):
        assert secret not in everything


def test_the_doctor_finds_all_well_and_then_says_how_to_mend_what_is_not(moved):
    assert [line[:2] for line in moved.run("doctor").stdout.splitlines()] == ["ok"] * 10
    moved.sql("ALTER TABLE memory_memory NO FORCE ROW LEVEL SECURITY")
    with patch.dict(moved.environment, OPENAI_API_KEY="wrong", AGENTSTATE_ENCRYPTION_KEYS=""):
        ill = moved.run("doctor", check=False)
    moved.sql("ALTER TABLE memory_memory FORCE ROW LEVEL SECURITY")
    failed = [line.split()[1] for line in ill.stdout.splitlines() if line.startswith("FAIL")]
    assert (ill.returncode, failed) == (
        1,
        ["schema", "policies", "encryption", "model", "embeddings"],
    )
    assert "not in force on memory_memory" in ill.stdout


def test_on_sigterm_a_worker_hands_its_run_over_at_the_next_checkpoint(moved, user):
    provider, hold = moved.provider, threading.Event()
    provider.requests.clear()
    provider.script += [Says("First.", [("c", "look", {"order": "1"})], hold=hold), Says("Second.")]
    run = user.ask("modelled", "Go")
    eventually(lambda: provider.requests)
    moved.running["worker"].send_signal(signal.SIGTERM)
    threading.Timer(1, hold.set).start()
    assert moved.running["worker"].wait(30) == 0
    assert (user.read(f"runs/{run['id']}/")["status"], len(provider.requests)) == ("queued", 1)
    moved.launch("worker")
    user.wait_for(run, "completed", 60)
    assert len(provider.requests) == 2


def test_with_the_database_asleep_all_answer_503_and_then_recover(moved, user):
    moved.database._stop()
    assert (user.get("agents/").status_code, moved.status("healthz")) == (503, 200)
    moved.database.restart()
    eventually(lambda: moved.status("readyz") == 200)
    user.wait_for(user.ask("scripted", "Awake?"), "completed")


def test_with_valkey_down_a_message_is_accepted_and_runs_when_it_is_back(moved, user):
    moved.broker._stop()
    run = user.ask("scripted", "Anyone?")
    moved.broker.restart()
    user.wait_for(run, "completed", 60)
