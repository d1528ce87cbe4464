"""The faults that double an effect or lose a message in LangGraph, on a running product."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import PROVIDER
from tests.support.bank import Bank
from tests.support.cluster import Cluster

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("graphs")]


@pytest.fixture(scope="module")
def hosting(tmp_path_factory, pytestconfig, demo_data):
    folder, model = tmp_path_factory.mktemp("graphs"), pytestconfig.stash[PROVIDER].environment
    options = ["--agents", "tests.support.graphs"]
    settings = {"BANK": folder, "AGENTSTATE_EMBEDDINGS": "none", **model}
    with Cluster(folder, *options, copy_of=demo_data, **settings) as up:
        yield up


def payments_for(order, hosting):
    return [paid for paid, _ in Bank(hosting.folder).payments].count(order)


def test_a_worker_killed_after_an_effect_does_not_repeat_it(hosting):
    user, admin = hosting.api("demo-user"), hosting.api("demo-admin")
    Bank(hosting.folder).arm("killed", "kill")
    user.wait_for(run := user.ask("paying", "killed"), "needs_attention", 90)
    (unknown,) = admin.all("calls/", status="unknown")
    admin.write(f"calls/{unknown['id']}/settlement/", happened=True, result="Paid.")
    user.wait_for(run, "completed", 90)
    assert [message["content"] for message in user.messages(run)][-2:] == ["Paid.", "2 so far"]
    assert payments_for("killed", hosting) == 1


def test_an_approval_given_twice_at_once_resumes_the_graph_once(hosting):
    user, reviewer = hosting.api("demo-user"), hosting.api("demo-reviewer")
    for _ in range(20):
        user.wait_for(run := user.ask("asking", "Go"), "waiting", 90)
        (request,) = reviewer.all("approvals/", status="pending")
        path, body = f"approvals/{request['id']}/decision/", {"decision": "approve"}
        with ThreadPoolExecutor() as threads:
            sent = [threads.submit(reviewer.post, path, json=body) for _ in range(2)]
        assert sorted(answer.result().status_code for answer in sent) == [200, 409]
        user.wait_for(run, "completed")
    assert payments_for("asked", hosting) == 20


def test_two_messages_at_once_both_reach_the_graph(hosting):
    user = hosting.api("demo-user")
    for _ in range(20):
        chat = user.write("conversations/", agent="counting")["id"]
        with ThreadPoolExecutor() as threads:
            runs = list(threads.map(user.send, [chat] * 2, "ab"))
        for run in runs:
            user.wait_for(run, "completed", 90)
        assert [said["content"] for said in user.messages(run)][1::2] == ["1 so far", "3 so far"]
