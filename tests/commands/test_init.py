"""An engineer's first day: `init`, its test, `.env`, `secret` and `up --reload`."""

import importlib.metadata
import subprocess
import sys

import pytest
from click.testing import CliRunner

from agentstate.commands.init import FILES, init
from agentstate.core.refusals import Conflict
from tests.support import migrated
from tests.support.cluster import Cluster, clean_environment, eventually

AGENTS = """
from agentstate import Agent, Call, ToolContext, tool
from words import WORD

@tool(effect="read", isolated=True)
def apart(ctx: ToolContext) -> str:
    return f"{WORD} {len(ctx.secret('erp'))}"

def step(turn):
    return Call("apart") if turn.last.role == "user" else f"{WORD} {turn.last.content}"

hello = Agent("hello", step=step, tools=[apart])
"""


def test_it_overwrites_nothing(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    assert CliRunner().invoke(init, [str(tmp_path)]).exit_code == 0
    assert (tmp_path / ".gitignore").read_text().splitlines()[:2] == ["mine", ".env"]
    (tmp_path / "my_agents.py").write_text("# Mine")
    assert isinstance(CliRunner().invoke(init, [str(tmp_path)]).exception, Conflict)
    assert (tmp_path / "my_agents.py").read_text() == "# Mine"


@pytest.mark.slow
def test_the_project_passes_its_test_serves_and_reloads(tmp_path):
    project = tmp_path / "my project"
    cluster = Cluster(tmp_path, "--reload", "--workers", 1)
    del cluster.environment["AGENTSTATE_DATA"]
    cluster.run("init", project)
    cluster.cwd = project
    tested = subprocess.run(
        [sys.executable, "-m", "pytest"],
        cwd=project,
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert "1 passed" in tested.stdout, tested.stdout

    def answer():
        return user.messages(user.wait_for(user.ask("hello", "Hi"), "completed"))[-1]["content"]

    migrated.copy_to(project / ".agentstate")
    with cluster:
        user = cluster.member("me")
        assert [agent["name"] for agent in user.all("agents/")] == ["assistant"]
        assert (project / ".agentstate/valkey.pid").exists()
        cluster.run("secret", "set", "erp", input="organisation\n")
        cluster.run("secret", "set", "erp", "--user", "me", input="my own\r\n")
        assert cluster.run("secret", "list").stdout == "erp\n"

        (project / "words.py").write_text("WORD = 'one'")
        (project / "my_agents.py").write_text(AGENTS)
        eventually(
            lambda: (
                "Reloaded hello." in cluster.output and user.all("agents/")[0]["name"] == "hello"
            )
        )
        assert answer() == "one one 6"

        (project / "words.py").write_text("WORD = 'two'")
        eventually(lambda: answer() == "two two 6")
        (project / "words.py").write_text("WORD = 'six'\ndef broken(:")
        eventually(lambda: "(words.py, line 2): `def broken(:`" in cluster.output)
        assert answer() == "two two 6"
        (project / "words.py").write_text("WORD = 'ten'")
        eventually(lambda: answer() == "ten ten 6")
        assert "process ended" not in cluster.output


def test_the_project_hides_no_installed_package():
    modules = [name.removesuffix(".py") for name in FILES if name.endswith(".py")]
    assert {*modules} & importlib.metadata.packages_distributions().keys() == set()
