"""agentstate beside an engineer's own Django project, whose names are the same as our apps'."""

import subprocess
import sys

import pytest

from tests.support.cluster import Cluster, clean_environment

APPS = ["accounts", "approvals", "audit", "conversations", "memory", "runtime"]

PROJECT = {
    "accounts/__init__.py": "",
    "accounts/models.py": "from django.db import models\nclass Member(models.Model): pass",
    "accounts/greetings.py": "HELLO = 'Hello from our accounts'",
    "memory.py": "FACT = 'and our memory'",
    "their_settings.py": "INSTALLED_APPS = ['accounts']",
    "agents.py": """
import memory
from accounts.greetings import HELLO
from agentstate import Agent
ours = Agent("ours", step=lambda turn: f"{HELLO} {memory.FACT}")
""",
    "conftest.py": "import django\ndjango.setup()\npytest_plugins = ['agentstate.testing']",
    "test_ours.py": "def test_ours(agentstate): pass",
}


@pytest.fixture
def project(tmp_path):
    for name, source in PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    return tmp_path


def python(folder, *arguments):
    environment = clean_environment() | {"DJANGO_SETTINGS_MODULE": "their_settings"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    return done.stdout + done.stderr


def test_an_editable_install_adds_none_of_our_apps_names(tmp_path):
    names = [*APPS, "agentstate", "agentstate_client", "benchmarks", "manage", "templates"]
    find = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"
    assert python(tmp_path, "-c", find) == "agentstate agentstate_client\n"


@pytest.mark.parametrize(
    "order",
    ["django.setup()\nimport agents", "import agents\ndjango.setup()"],
    ids=["after", "before"],
)
def test_importing_it_leaves_their_django_as_it_was(project, order):
    program = f"""
import os, django
from django.apps import apps
from django.conf import settings
environment = dict(os.environ)
{order}
assert dict(os.environ) | {{"TZ": ""}} == environment | {{"TZ": ""}}  # Django itself sets that.
print(settings.SETTINGS_MODULE, *[model.__module__ for model in apps.get_models()])
"""
    assert python(project, "-c", program) == "their_settings accounts.models\n"


def test_the_test_helper_says_that_it_cannot_share_their_django(project):
    said = python(project, "-m", "pytest", "--disable-plugin-autoload")
    assert "Another project has set Django up" in said


@pytest.mark.slow
def test_the_server_runs_an_agent_that_imports_their_modules(project, demo_data):
    options = ["--agents", project / "agents.py", "--workers", 1]
    cluster = Cluster(project / "up", *options, copy_of=demo_data, AGENTSTATE_EMBEDDINGS="none")
    cluster.cwd = project
    with cluster:
        user = cluster.api("demo-user")
        run = user.wait_for(user.ask("ours", "Hi"), "completed")
        assert user.messages(run)[-1]["content"] == "Hello from our accounts and our memory"
