"""The public test helper, which also crashes a run at every commit point in turn."""

import subprocess
import sys

import pytest

from agentstate import Agent, Call, Reply, sleep, wait_for_event
from agentstate.demo.models import Order
from agentstate.testing import Harness
from tests.support import agents
from tests.support.cluster import ROOT, clean_environment, example_in

SHOP = Agent("shop", tools=[*agents.TOOLS, sleep, wait_for_event])


@pytest.mark.slow
def test_a_crash_at_any_commit_loses_nothing_and_doubles_nothing(bank):
    script = [
        Reply("Looking.", [Call("look", {"order": "1"}), Call("pay_by_key", {"order": "2"})]),
        Call("add_order", {"order": "3"}),
        Call("sleep", {"seconds": 86_400}),
        Call("pay", {"order": "4"}),
        Call("refund", {"order": "5"}),
        "Done.",
    ]
    crashes = unknown = 0
    for chat in Harness().crashing(SHOP, script):
        before = len(bank.entries)
        chat.send("Go")
        while chat.status != "completed":
            if chat.status == "waiting":
                chat.approve()
                continue
            unknown += 1
            order = chat.messages[-1].calls[0].data["order"]
            if not any(paid == order for paid, _ in bank.payments[before:]):
                bank.pay(order, 59, "by hand")
            chat.settle(happened=True)
        paid = [(order, key) for order, _, key in bank.entries[before:]]
        assert [order for order, _ in paid if order != "2"] == ["4", "5"]
        assert len({key for order, key in paid if order == "2"}) == 1
        assert [m.outcome for m in chat.messages if m.role == "tool"] == ["succeeded"] * 6
        with chat._scope():
            assert Order.objects.count() == 1
        crashes += chat.crashed
    assert crashes > 30
    assert unknown == 4  # For each `once` tool: after its intent, and before its result.


def test_a_chat_waits_for_an_event_or_a_rejection(bank):
    script = [Call("wait_for_event", {"name": "go"}), Call("refund", {"order": "1"}), "Sorry."]
    chat = Harness().chat(SHOP, script)
    chat.send("Hello")
    chat.deliver("go", 7)
    chat.reject("No")
    assert [m.content for m in chat.messages if m.role == "tool"] == [
        "7",
        "Not run. A reviewer rejected it. Reason: No",
    ]


def test_a_script_that_runs_out_fails_the_test():
    with pytest.raises(BaseException, match="reply 2, and the script has 1"):
        Harness().chat(SHOP, [Call("echo", {"value": 1})]).send("Hello")


@pytest.mark.slow
def test_the_manuals_example_passes_in_a_project_of_its_own(tmp_path):
    (tmp_path / "test_shop.py").write_text(example_in("docs/guides/testing.md"))
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["agentstate.testing"]')
    theirs = clean_environment() | {"DATABASE_URL": "never used", "PYTHONPATH": str(ROOT)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:schemathesis",
        "-p",
        "no:langsmith_plugin",
    ]
    done = subprocess.run(command, cwd=tmp_path, env=theirs, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout
