"""Starting, stopping and the other commands."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import psycopg
import pytest
import redis

from agentstate.server.embedded.service import free_port
from tests.support import migrated
from tests.support.cluster import Cluster, eventually

pytestmark = pytest.mark.slow

SLOW_TO_LOAD = """
import os, pathlib, time

pathlib.Path(__file__).with_name(f"{os.getpid()}.loading").touch()
time.sleep(60)
"""

AGENTS = """
from agentstate import Agent
from beside import GREETING
hello = Agent("hello", step=lambda turn: GREETING)
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def one_sentence(cluster, *arguments):
    done = cluster.run(*arguments, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def stopped(tmp_path_factory, demo_data):
    return Cluster(tmp_path_factory.mktemp("stopped"), copy_of=demo_data)


def test_first_admin_own_agents_a_killed_supervisor_and_ctrl_c(tmp_path):
    (tmp_path / "agents.py").write_text(AGENTS)
    (tmp_path / "beside.py").write_text("GREETING = 'Hi there'")
    migrated.copy_to(tmp_path / "data")
    cluster = Cluster(tmp_path, "--agents", tmp_path / "agents.py", "--workers", 1)
    user = cluster.member("early")  # Commands work before the first start, too.
    with cluster, httpx.Client(trust_env=False) as browser:
        link = re.search(r"http\S+/setup/\S+", cluster.output)[0]
        assert browser.get(f"{cluster.url}/setup/guess/").status_code == 404
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', browser.get(link).text)[1]
        form = {"csrfmiddlewaretoken": token, "name": "root", "password": "a long pass phrase"}
        assert "Add a member" in browser.post(link, data=form, follow_redirects=True).text
        assert browser.get(link).status_code == 404

        first, children = cluster.processes(), cluster.processes("agentstate.server.processes")
        cluster.process.kill()
        cluster.start()
        assert (len(children), all(map(is_gone, children))) == (3, True)
        assert "/setup/" not in cluster.output
        user.wait_for(run := user.ask("hello", "Hello"), "completed")
        assert user.messages(run)[-1]["content"] == "Hi there"
        second = cluster.processes()
    assert (cluster.process.returncode, "Traceback" in cluster.output) == (0, False)
    eventually(lambda: all(map(is_gone, first + second)), 5)


def test_everything_listens_on_loopback_and_wants_a_password(cluster):
    listening = [
        connection.laddr.ip
        for process in cluster.processes("agentstate") + cluster.processes("valkey")
        for connection in process.net_connections("tcp")
        if connection.status == "LISTEN"
    ]
    assert set(listening) == {"127.0.0.1"}
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", cluster.valkey.port, retry=None).ping()
    for name in ("postgres", "agentstate"):
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(host="127.0.0.1", port=cluster.postgres.port, user=name, password="x")
    assert (cluster.folder / "data/config.json").stat().st_mode & 0o077 == 0
    assert cluster.sql("SELECT FROM pg_extension WHERE extname = 'vector'") == [()]
    for path in ("healthz", "readyz"):
        assert httpx.get(f"{cluster.url}/{path}", trust_env=False).status_code == 200


def test_outside_services_replace_the_embedded_ones_and_a_superuser_is_confined(
    tmp_path, cluster, superuser, installed
):
    superuser.execute("CREATE DATABASE outside")
    url = installed.privileged_url.rpartition("/")[0] + "/outside"
    services = {"DATABASE_URL": url, "REDIS_URL": cluster.valkey.url[:-1] + "5"}
    with Cluster(tmp_path, "--demo", "--workers", 1, **services) as outside:
        user, other = outside.api("demo-user"), outside.api("demo-reviewer")
        user.wait_for(run := user.ask("support", "Where's my package?"), "completed")
        assert other.get(f"runs/{run['id']}/").status_code == 404  # Only the policy stands between.
        assert outside.processes("postgres") == outside.processes("valkey-server") == []


def test_a_role_that_does_not_own_the_tables_gets_one_sentence(tmp_path, installed):
    stranger = Cluster(tmp_path, DATABASE_URL=installed.privileged_url)
    assert "belong to another role" in one_sentence(stranger, "key", "anyone")


def test_a_body_that_is_too_large_is_refused_before_it_is_read(cluster):
    with socket.create_connection(("127.0.0.1", cluster.port), timeout=20) as connection:
        connection.sendall(
            b"POST /chats/new/ HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n"
        )
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_port_in_use_gets_one_sentence(stopped):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = one_sentence(stopped, "up", "--port", taken.getsockname()[1])
    assert "address already in use); choose another with --port" in said


def test_a_second_up_on_the_same_data_gets_one_sentence(cluster):
    assert "already running" in one_sentence(cluster, "up", "--port", free_port())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\nimport missing", "ModuleNotFoundError: No module named 'missing' (line 2)."),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit", "mine.py: SystemExit (line 1)."),
        ("x = 1", "defines no Agent"),
        (None, "there is no such Python file"),
    ],
)
def test_an_agents_file_that_does_not_load_gets_one_sentence(stopped, tmp_path, source, cause):
    if source:
        (tmp_path / "mine.py").write_text(source)
    said = one_sentence(stopped, "up", "--port", stopped.port, "--agents", tmp_path / "mine.py")
    assert ("mine.py" in said, cause in said) == (True, True)


def test_an_agents_file_that_crashes_python_gets_one_sentence(stopped, tmp_path):
    (tmp_path / "mine.py").write_text("import os\nos.kill(os.getpid(), 9)")
    said = one_sentence(stopped, "up", "--port", stopped.port, "--agents", tmp_path / "mine.py")
    assert "crashed or was killed" in said


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{}/db", "Cannot reach the database"),
        ("mysql://me:hunter2@127.0.0.1:{}/db", "should look like postgresql://"),
    ],
)
def test_a_bad_database_gets_one_sentence_without_its_password(tmp_path, url, cause):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        cluster = Cluster(tmp_path, DATABASE_URL=url.format(not_listening.getsockname()[1]))
        said = one_sentence(cluster, "up", "--port", cluster.port)
    assert (cause in said, "hunter2" in said) == (True, False)


def test_a_commands_links_lead_to_the_port_that_up_serves_on(cluster):
    code = "from django.conf import settings; print(settings.AGENTSTATE_URL)"
    assert cluster.run("shell", "--no-imports", "-c", code).stdout == f"{cluster.url}\n"


def test_a_supervisor_that_is_killed_while_it_sets_up_leaves_no_child(tmp_path):
    (tmp_path / "agents.py").write_text(SLOW_TO_LOAD)
    migrated.copy_to(tmp_path / "data")
    cluster = Cluster(tmp_path, "--agents", tmp_path / "agents.py", "--workers", 0)
    with ThreadPoolExecutor() as threads:
        threads.submit(cluster.start)
        child = psutil.Process(int(eventually(lambda: [*tmp_path.glob("*.loading")], 120)[0].stem))
        cluster.process.kill()
        eventually(lambda: is_gone(child), 5)
    with Cluster(tmp_path, "--workers", 0):  # It takes the services over, and stops them.
        pass


def test_member_and_audit_commands(cluster):
    assert (
        "Password: " in cluster.run("user", "add", "ops", "--role", "admin", "--org", "acme").stdout
    )
    assert "name is taken" in one_sentence(cluster, "user", "add", "ops")
    assert "no member called nobody" in one_sentence(cluster, "key", "nobody")
    assert re.fullmatch(r"as_[\w-]{43}\n", cluster.run("key", "ops").stdout)

    head = cluster.run("audit", "head", "--org", "acme").stdout
    assert (
        "intact: 3 events" in cluster.run("audit", "verify", "--org", "acme", "--head", head).stdout
    )
    longer = cluster.run("audit", "verify", "--org", "acme", "--head", f"9{head}", check=False)
    assert (longer.returncode, "tail was removed" in longer.stdout) == (1, True)
    assert cluster.run("audit", "export", "--org", "acme").stdout.count("\n") == 4
