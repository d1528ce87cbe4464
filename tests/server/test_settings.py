"""A bad setting is named, a production one passes Django's checks, and the pool mends itself."""

import runpy
import subprocess
import sys
from contextlib import ExitStack

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from agentstate.core.connections import PASSWORD_FROM, Connection
from tests.support.cluster import ROOT, Cluster, clean_environment


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AGENTSTATE_MAX_RUNS", "many"),
        ("AGENTSTATE_MAX_REQUESTS", "-1"),
        ("AGENTSTATE_DISTIL_AFTER", "10m"),
        ("AGENTSTATE_LOG_FORMAT", "xml"),
        ("AGENTSTATE_URL", "example.com"),
        ("AGENTSTATE_WEBHOOK_NETWORKS", "10.0.0.1/99"),
        ("AGENTSTATE_OIDC_ISSUER", "https://id.example"),
        ("EMAIL_URL", "smtp://me:hunter2@mail.example:port"),
        ("REDIS_URL", "me:hunter2@valkey"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    monkeypatch.setenv("AGENTSTATE_OIDC_ROLES", "user=*")
    with pytest.raises(ImproperlyConfigured, match=name) as refused:
        runpy.run_path(str(ROOT / "agentstate/settings.py"))
    assert "hunter2" not in str(refused.value)


def test_a_separate_process_insists_on_what_all_must_share(tmp_path):
    said = Cluster(tmp_path, REDIS_URL="redis://x").run("worker", check=False).stderr
    assert said.startswith(
        "agentstate: Set DATABASE_URL, AGENTSTATE_SECRET_KEY, AGENTSTATE_STORAGE"
    )


def test_check_deploy_is_clean(installed):
    given = {"AGENTSTATE_URL": "https://agents.example", "DATABASE_URL": installed.embedded[0].url}
    environment = clean_environment() | given | {"AGENTSTATE_DATA": str(installed.folder.path)}
    command = [sys.executable, "manage.py", "check", "--deploy", "--fail-level", "WARNING"]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert "no issues (0 silenced)" in done.stdout, done.stderr


def test_each_new_connection_asks_for_the_password(installed, monkeypatch, tmp_path):
    database = installed.embedded[0]
    monkeypatch.setenv(PASSWORD_FROM, "tests.support.passwords:current")
    monkeypatch.setenv("PASSWORD_FILE", str(file := tmp_path / "password"))
    file.write_text("expired")
    with pytest.raises(Exception, match="password authentication failed"):
        Connection.connect(database.url)
    file.write_text(database.password)
    Connection.connect(database.url.replace(database.password, "stale")).close()


def test_when_the_database_drops_every_connection_the_next_request_works(user, superuser):
    user.get("agents/")
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(connection.pool.connection())
    superuser.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'agentstate'"
    )
    assert user.request("GET", "conversations/").status_code == 200
