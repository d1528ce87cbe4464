"""Each way to install, outside the checkout."""

import re
import subprocess
import sys
from shutil import which

import httpx
import pytest

from tests.support.cluster import ROOT, Cluster

pytestmark = pytest.mark.slow


def installed(folder, source):
    """The interpreter of a new virtual environment that has it."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    pip = (
        ["uv", "pip", "install", "--python", python]
        if which("uv")
        else [python, "-m", "pip", "install"]
    )
    subprocess.run(
        [*pip, "--quiet", "--constraint", ROOT / "requirements.txt", source], check=True, cwd=folder
    )
    return python


def wheel(folder, project):
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, project]
    subprocess.run(command, check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_server_installs_and_does_its_job(tmp_path, way):
    if way == "git" and subprocess.run("git rev-parse HEAD", shell=True, cwd=ROOT).returncode:
        pytest.skip("This is not a git checkout.")
    source = wheel(tmp_path, ROOT) if way == "wheel" else f"git+{ROOT.as_uri()}"
    cluster = Cluster(tmp_path, "--demo")
    cluster.python, cluster.cwd = installed(tmp_path, source), tmp_path
    with cluster, httpx.Client(base_url=cluster.url, trust_env=False) as browser:
        styles = re.search(r'href="(/static/[^"]+\.css)"', browser.get("/sign-in/").text)[1]
        assert (
            "prefers-color-scheme" in browser.get(styles).text
            or "light-dark" in browser.get(styles).text
        )
        user, reviewer = cluster.api("demo-user"), cluster.api("demo-reviewer")
        user.wait_for(asked := user.ask("support", "Where's my package?"), "completed")
        user.wait_for(run := user.send(asked["conversation"], "Can you refund it?"), "waiting")
        (request,) = reviewer.all("approvals/")
        reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
        user.wait_for(run, "completed")
        assert "has been paid" in user.messages(run)[-1]["content"]
        assert "Traceback" not in cluster.output


def test_the_client_installs_without_django(tmp_path):
    python = installed(tmp_path, wheel(tmp_path, ROOT / "client"))
    check = "import agentstate_client, importlib.util as u; print(u.find_spec('django'))"
    assert subprocess.check_output([python, "-c", check], cwd=tmp_path, text=True) == "None\n"
