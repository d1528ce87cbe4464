"""One real PostgreSQL and Valkey serve the tests in this process. Each test commits for real, in
an organisation of its own; row-level security is what keeps them apart."""

import gc
import os
import tempfile
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from django.test.utils import override_settings, setup_test_environment
from hypothesis import HealthCheck, settings

from agentstate.server import startup
from agentstate.server.embedded.folder import DataFolder
from tests.support import clocks, migrated
from tests.support.bank import Bank
from tests.support.cluster import AIRLINE, Cluster, clean_environment, missing
from tests.support.provider import Provider

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

FAST_HASHER = "django.contrib.auth.hashers.MD5PasswordHasher"
LOWEST_PRIORITY = 19
INSTALLATION = pytest.StashKey()
PROVIDER = pytest.StashKey()


def pytest_configure(config):
    """Before collection, because test modules import models."""
    if config.getoption("numprocesses") and not hasattr(config, "workerinput"):
        return  # This process only hands the tests out.
    # Workers give way to their own web server by being nice. Other tests must not starve them too.
    os.nice(LOWEST_PRIORITY)
    stack = ExitStack()
    config.add_cleanup(stack.close)
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="agentstate tests "))
    config.stash[PROVIDER] = provider = stack.enter_context(Provider())
    environment = clean_environment() | provider.environment
    os.environ.clear()
    os.environ.update(environment, AGENTSTATE_AGENTS="tests.support.agents")
    migrated.copy_to(folder)
    opened = startup.opened(DataFolder(Path(folder)), broker="checked")
    config.stash[INSTALLATION] = stack.enter_context(opened)
    setup_test_environment()
    stack.enter_context(override_settings(PASSWORD_HASHERS=[FAST_HASHER]))
    import agentstate.server.celery  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Long tests go first, so that none is left running alone at the end.
    items.sort(key=lambda item: not {"slow", "long"} & {mark.name for mark in item.iter_markers()})
    for item in items:
        if "cluster" in item.fixturenames:  # They go to one process, so that it starts once.
            item.add_marker(pytest.mark.xdist_group("cluster"))


def pytest_collection_finish():
    gc.freeze()  # As the server does, or every full collection walks all that was imported.


@pytest.fixture(scope="session")
def installed(pytestconfig):
    return pytestconfig.stash[INSTALLATION]


@pytest.fixture
def superuser(installed):
    with psycopg.connect(installed.privileged_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def travel(superuser):
    """Moves the database's clock forward."""
    total = timedelta()
    (clock,) = superuser.execute("SELECT pg_get_functiondef('agentstate_now'::regproc)").fetchone()

    def forward(**span):
        nonlocal total
        total += timedelta(**span)
        superuser.execute(clocks.moved_by(total))

    yield forward
    superuser.execute(clock)


@pytest.fixture
def mid_minute(monkeypatch):
    """Holds the rate limits' clock still, since a test could span two of their minutes."""
    monkeypatch.setattr("agentstate.http.throttling.time", type("Still", (), {"time": lambda: 30}))


@pytest.fixture
def provider(pytestconfig):
    provider = pytestconfig.stash[PROVIDER]
    for kept in (provider.script, provider.requests, provider.titles, provider.title_requests):
        kept.clear()
    return provider


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.setenv("BANK", str(tmp_path))
    return Bank(tmp_path)


@pytest.fixture
def hooks():
    from tests.support.agents import hooks

    yield hooks
    hooks.clear()


@pytest.fixture
def load(monkeypatch):
    """Deploys an agent, and gives its name."""
    from agentstate.runtime.definitions import registry

    return lambda agent: monkeypatch.setitem(registry.agents(), agent.name, agent) or agent.name


@pytest.fixture
def empty_outbox():
    from tests.support import jobs

    jobs.cancel_all("notification")


@pytest.fixture
def receiver(empty_outbox):
    from tests.support import listeners

    with listeners.receiver() as server:
        yield server


@pytest.fixture
def mail_server(empty_outbox):
    from tests.support import listeners

    with listeners.mail_server() as server:
        yield server


@pytest.fixture
def settings():
    with ExitStack() as stack:
        yield lambda **changed: stack.enter_context(override_settings(**changed))


@pytest.fixture
def team(bank):
    from tests.support.people import Team

    yield (team := Team())
    team.drop_snippets()


@pytest.fixture
def user(team):
    return team.add("user")


@pytest.fixture
def reviewer(team):
    return team.add("reviewer")


@pytest.fixture
def admin(team):
    return team.add("admin")


@pytest.fixture
def chat(user):
    return user.chat()


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory, worker_id):
    """A data folder that is migrated and has the demo's members and keys, for a Cluster to copy."""
    own = tmp_path_factory.getbasetemp()
    shared = DataFolder((own if worker_id == "master" else own.parent) / "demo")
    with shared.locked("making"):  # One process makes it for all.
        if not (shared.path / "data/keys.json").exists():
            migrated.copy_to(shared.path / "data")
            Cluster(shared.path).run("shell", "-c", "import tests.support.demo_data")
    return shared.path / "data"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, pytestconfig, demo_data):
    """A whole running product with the test agents, shared by the tests that leave it whole."""
    folder = tmp_path_factory.mktemp("cluster")
    model = pytestconfig.stash[PROVIDER].environment
    options = ["--agents", "tests.support.agents", "--demo"]
    with Cluster(folder, *options, copy_of=demo_data, BANK=folder, **model) as up:
        yield up


@pytest.fixture(scope="session")
def served():
    """The address of this process's product, for clients that need a socket."""
    from tests.support.serving import server

    with server() as url:
        yield url


@pytest.fixture
def url(served, team, load):
    """That address, with a worker for the test's organisation and an agent of every kind."""
    from tests.support import every_kind
    from tests.support.serving import worker

    for agent in every_kind.AGENTS:
        load(agent)
    with worker(team):
        yield served


@pytest.fixture
def client(cluster):
    with cluster.client("demo-user") as opened:
        yield opened


@pytest.fixture
def browser():
    """For one test only: while Playwright's event loop runs, Django refuses to use the ORM."""
    from tests.support.browser import Browser

    with Browser() as opened:
        yield opened
    assert opened.problems == []


@pytest.fixture(scope="session")
def airline_file():
    if not AIRLINE.exists():
        missing(f"The recorded airline conversations are not at {AIRLINE}; set SHARED_DATA.")
    return AIRLINE
