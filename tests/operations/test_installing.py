"""Each way to install, outside the checkout."""

import re
import shlex
import subprocess
import sys
import zipfile
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect
from uv import find_uv_bin

from agentstate.core import extras
from agentstate.server.embedded.service import free_port
from tests.support.browser import send
from tests.support.cluster import ROOT, Cluster, clean_environment, eventually, examples_in, missing

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installing")]


def uv(folder, *arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, cwd=folder)


def install(folder, source):
    """The interpreter of the folder's virtual environment, once that has the source."""
    uv(folder, "venv", "--allow-existing", "--python", sys.executable)
    options = ["--python", ".venv", "--constraint", ROOT / "requirements-extras.txt"]
    uv(folder, "pip", "install", *options, "--reinstall-package", "django-agentstate", source)
    return folder / ".venv/bin/python"


def build(folder, project):
    """A wheel, which uv builds from the source distribution."""
    uv(folder, "build", "--python", sys.executable, "--out-dir", "dist", project)
    return next(folder.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Both ways share it, so that the dependencies are installed once."""
    return tmp_path_factory.mktemp("installed")


@pytest.fixture(scope="module")
def wheel(folder):
    return build(folder, ROOT)


def test_the_wheel_has_two_import_names(wheel):
    names = {path.split("/")[0] for path in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in names if "dist-info" not in name} == {
        "agentstate",
        "agentstate_client",
    }


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_server_installs_and_does_its_job(tmp_path, folder, wheel, demo_data, way):
    if way == "git" and not (ROOT / ".git").exists():
        missing("This is not a git checkout.")
    data = demo_data if way == "git" else None  # The wheel has shown that an install can migrate.
    cluster = Cluster(tmp_path, "--demo", "--workers", 1, copy_of=data)
    cluster.python = install(folder, wheel if way == "wheel" else f"git+{ROOT.as_uri()}")
    cluster.cwd = tmp_path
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


@pytest.mark.parametrize("extra", ["s3", "otel", "langgraph"])
def test_what_lacks_an_extra_names_the_command_that_adds_it(tmp_path, folder, wheel, extra):
    python = install(folder, wheel)
    (tmp_path / "graph.py").write_text("from langgraph.graph import StateGraph")
    needing = {
        "s3": {"AGENTSTATE_STORAGE": "s3://bucket"},
        "otel": {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"},
        "langgraph": {"AGENTSTATE_AGENTS": "graph.py"},
    }
    cluster = Cluster(tmp_path, **needing[extra])
    cluster.python, cluster.cwd = python, tmp_path
    refusal = cluster.run("up", "--port", cluster.port, check=False).stderr
    command = shlex.split(re.search(f"Add the extra {extra} with: (.*)", refusal)[1])
    assert command[:5] == ["uv", "pip", "install", "--python", str(python)]
    uv(folder, *command[1:], "--constraint", ROOT / "requirements-extras.txt")
    module = next(name for name, has in extras.EXTRAS.items() if has == extra)
    subprocess.run([python, "-c", f"import {module}"], check=True)


class Terminal:
    """A shell that stays open, in which the tutorial's commands are typed."""

    def __init__(self, folder, path):
        self.log, environment = folder / "terminal.log", clean_environment()
        environment["PATH"] = f"{path}:{environment['PATH']}"
        with self.log.open("w") as log:
            options = {"stdout": log, "stderr": log, "cwd": folder, "env": environment}
            self.bash = subprocess.Popen(["bash"], stdin=subprocess.PIPE, text=True, **options)

    def type(self, commands, *, until):
        """Returns the match of `until` in what the commands print."""
        seen = len(self.log.read_text())
        print(commands, file=self.bash.stdin, flush=True)
        try:
            return eventually(lambda: re.search(until, self.log.read_text()[seen:], re.S), 300)
        except TimeoutError:
            pytest.fail(self.log.read_text())

    def close(self):
        self.bash.communicate("kill $!; wait\n", timeout=60)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_tutorial_works_as_it_is_written(tmp_path, folder, wheel, browser, way):
    python = install(folder, wheel if way == "wheel" else f"git+{ROOT.as_uri()}")
    uv(folder, "pip", "install", "--python", python, "pytest")
    port = free_port()
    steps = examples_in("docs/tutorial.md", "sh")
    steps = [step.replace(" up ", f" up --port {port} ") for step in steps]
    setting_up, up, restarting, paid, testing = steps
    agents, test = examples_in("docs/tutorial.md", "python")
    site = SimpleNamespace(url=f"http://127.0.0.1:{port}", cookies={})

    with closing(Terminal(tmp_path, python.parent)) as terminal:
        terminal.type(setting_up.partition("pytest\n")[2], until="Wrote")  # Installed above.
        (tmp_path / "shop/my_agents.py").write_text(agents)
        page = browser.open(site)
        page.goto(terminal.type(up, until=r"(http\S+/setup/\S+).*Ctrl-C")[1])
        page.get_by_label("Name").fill("newcomer")
        page.get_by_label("Password").fill("a long enough password")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="New chat").click()
        send(page, "refund 1042 20")
        expect(page.locator(".prose")).to_have_text("Refunded 20 for order 1042.")
        send(page, "refund 1043 250")
        expect(page.locator("#tail")).to_contain_text("Waiting for a reviewer")

        password = terminal.type(restarting, until=r"[Pp]assword\S* +(\S+)\n.*Ctrl-C")[1]
        page.reload()
        expect(page.locator("#tail")).to_contain_text("Waiting for a reviewer")
        site.password = lambda name: password
        reviewer = browser.sign_in(site, "reviewer")
        reviewer.get_by_role("link", name="Refund for newcomer").click()
        reviewer.get_by_role("button", name="Approve").click()
        expect(page.locator(".prose").last).to_have_text("Refunded 250 for order 1043.")
        assert terminal.type(paid, until=r".*250\n")[0] == "1042 20\n1043 250\n"

        (tmp_path / "shop/test_my_agents.py").write_text(test)
        assert terminal.type(testing, until=r"(\d+ \w+) in [\d.]+s")[1] == "1 passed"
        page.close(), reviewer.close()


def test_the_client_installs_without_django(tmp_path):
    python = install(tmp_path, build(tmp_path, ROOT / "client"))
    check = "import agentstate_client, importlib.util as u; print(u.find_spec('django'))"
    assert subprocess.check_output([python, "-c", check], cwd=tmp_path, text=True) == "None\n"
