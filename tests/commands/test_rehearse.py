"""`agentstate rehearse` and `make-test`, and a page's rehearsal, beside a running demo."""

import json
import re
import shlex
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.support.browser import accessibility_faults, new_chat, send
from tests.support.cluster import ROOT, Cluster, eventually, examples_in

pytestmark = pytest.mark.slow

SLOW = """
import os, time
from agentstate import Agent

def step(turn):
    with open(os.environ["BANK"] + "/steps", "a") as steps:
        print(turn.last.content, file=steps)
    while turn.last.content == "Two" and os.path.exists(os.environ["BANK"] + "/hold"):
        time.sleep(0.05)
    return "Done."

slow = Agent("slow", step=step)
"""


@pytest.fixture
def demo(tmp_path, demo_data):
    (tmp_path / "slow.py").write_text(SLOW)
    options = ["--demo", "--agents", tmp_path / "slow.py", "--workers", 1]
    with Cluster(tmp_path, *options, copy_of=demo_data, BANK=tmp_path) as cluster:
        yield cluster
        assert "Traceback" not in cluster.output


def test_the_guide_shows_the_refund_that_the_faulty_version_would_have_paid(
    demo, browser, tmp_path
):
    (example,) = examples_in("docs/guides/rehearsal.md", "sh")
    _, *command = shlex.split(example)
    assert "no recorded chat" in demo.run(*command, check=False).stderr
    page = new_chat(browser, demo, "support")
    send(page, "Where's my package?")
    page.get_by_role("button", name="Bad answer").click()
    page.get_by_label("What went wrong?").fill("No date")
    page.get_by_label("Hand this chat").check()
    assert accessibility_faults(page) == []
    page.locator(".feedback").get_by_role("button", name="Send").click()
    expect(page.get_by_role("button", name="Take it back")).to_be_visible()

    files = ["--json", tmp_path / "report.json", "--junit", tmp_path / "report.xml"]
    done = demo.run(*command, *files, check=False)
    refund = {"order_id": "1042", "amount": "59.00"}
    assert done.returncode == 1, done.stderr
    assert re.search(
        r'New actions: 1\n.*\n.*refund .*"59.00"}\n +It needs no approval', done.stdout
    )
    report = json.loads((tmp_path / "report.json").read_text())
    (finding,) = report["turns"][0]["findings"]
    assert (report["actions_differ"], finding["kind"], finding["candidate"]) == (
        True,
        "new",
        refund,
    )
    suite = ElementTree.parse(tmp_path / "report.xml").find("testsuite")
    assert suite.attrib | {"name": ""} == {"name": "", "tests": "1", "failures": "1", "errors": "0"}
    assert demo.sql("SELECT count(*) FROM demo_refund") == [(0,)]

    admin = browser.sign_in(demo, "demo-admin")
    admin.goto(re.search(r"/rehearsals/\S+", done.stdout)[0])
    expect(admin.locator(".finding")).to_contain_text("A new action: Refund")
    same = demo.run("rehearse", "support", "--agents", "agentstate.demo.agents", "--json", "-")
    assert ("No difference in 1 turn." in same.stderr, json.loads(same.stdout)["chats"]) == (
        True,
        1,
    )

    chat, test = page.url.split("/")[4], tmp_path / "test_it.py"
    demo.run("make-test", chat, test, "--agents", "agentstate.demo.agents")
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["agentstate.testing"]')
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", test], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 passed" in ran.stdout, ran.stdout

    page.get_by_role("button", name="Take it back").click()
    expect(page.locator("#notices")).to_contain_text("You have taken this chat back")
    admin.reload()
    expect(admin.locator(".finding")).to_have_count(0)


def test_what_cannot_be_rehearsed_exits_with_2(demo, tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    slow = ["slow", "--agents", tmp_path / "slow.py"]
    (crashing := tmp_path / "crashing.py").write_text(
        "from agentstate import Agent\n"
        "new, support = (Agent(name, step=lambda turn: 1 / 0) for name in ('new', 'support'))"
    )
    (user := demo.api("demo-user")).wait_for(user.ask("support", "Hello"), "completed")
    for arguments, why in [
        (["new", "--agents", crashing, "--no-imported"], "has no recorded chat"),
        (["support", "--agents", crashing], "The candidate failed"),
        (["slow", "--agents", tmp_path / "broken.py"], "ZeroDivisionError"),
        (["nobody", *slow[1:]], "There is no agent called nobody. Agents: slow."),
        ([*slow, "--set", "none"], "There is no set called none."),
        (["modelled", "--agents", "tests.support.agents"], "No model is connected"),
    ]:
        done = demo.run("rehearse", *arguments, check=False)
        assert (done.returncode, why in done.stderr + done.stdout) == (2, True)
        assert "Traceback" not in done.stderr or arguments[0] == "support"


def test_it_survives_kill_9_as_a_command_and_in_a_worker(demo, browser, tmp_path):
    def steps():
        return (tmp_path / "steps").read_text().split()

    def held():
        (tmp_path / "steps").write_text("")
        (tmp_path / "hold").touch()

    admin = demo.api("demo-admin")
    run = admin.wait_for(admin.ask("slow", "One"), "completed")
    for word in ("Two", "\x1b[2JThree"):
        admin.wait_for(admin.send(run["conversation"], word), "completed")
    each_once = ["One", "Two", "Two", "\x1b[2JThree"]  # But for the turn that was cut off.

    held()
    arguments = ["rehearse", "slow", "--agents", tmp_path / "slow.py"]
    command = subprocess.Popen(
        [sys.executable, "-m", "agentstate", *arguments], env=demo.environment, cwd=ROOT
    )
    eventually(lambda: "Two" in steps())
    command.kill(), command.wait(), (tmp_path / "hold").unlink()
    again = demo.run(*arguments)
    assert ("No difference in 3 turns." in again.stdout, steps()) == (True, each_once)

    held()
    page = browser.sign_in(demo, "demo-admin")
    page.goto("/rehearsals/new/?candidate=slow")
    page.get_by_role("button", name="Start").click()
    eventually(lambda: "Two" in steps())
    time.sleep(8)  # Longer than a lease: it is renewed, and live runs go on meanwhile.
    admin.wait_for(admin.ask("support", "Hello"), "completed")
    expect(page.locator("#progress")).to_contain_text("So far: No difference in 1 turn.")
    assert accessibility_faults(page) == []
    demo.kill_everything(), (tmp_path / "hold").unlink(), demo.start()
    expect(page.locator(".notice.success")).to_contain_text("No difference in 3 turns.")
    assert steps() == each_once
