"""The manual's examples run, and the API's schema is whole."""

import re

import pytest
from django.core.management import call_command

from agentstate import Agent
from runtime import registry
from tests.support.cluster import ROOT
from tests.support.provider import Says


@pytest.fixture
def example(user, monkeypatch):
    def load(page):
        names = {}
        exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[1], names)
        (agent,) = [value for value in names.values() if isinstance(value, Agent)]
        monkeypatch.setitem(registry.agents(), agent.name, agent)
        return user.chat(agent.name)

    return load


def test_the_readmes_agent_asks_only_for_large_refunds(example, provider):
    calls = [(str(n), "refund", {"order_id": "7", "amount": n}) for n in (20, 200)]
    provider.script.append(Says(calls=calls))
    chat = example("README.md")
    assert chat.say("Refund it")["status"] == "waiting"
    assert chat.results() == [("succeeded", "Refunded 20 for order 7.")]


def test_the_step_function_keeps_its_total(example):
    chat = example("docs/agents.md")
    chat.say("one two")
    chat.say("three")
    assert chat.contents()[-1] == "3 words so far."


def test_the_policy_picks_by_size(example, provider, user):
    calls = [(str(n), "wire", {"account": "a", "amount": n}) for n in (5, 500, 50_000)]
    provider.script.append(Says(calls=calls))
    example("docs/approvals.md").say("Send them")
    assert [request["queue"] for request in user.pending()] == [None, "wires"]


def test_the_openapi_schema_is_valid_and_has_the_core_routes(user, tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")
    paths = user.browser.get("/api/v1/schema/").json()["paths"]
    assert set(paths["/api/v1/conversations/{id}/messages/"]) == {"get", "post"}
    assert "post" in paths["/api/v1/approvals/{id}/decision/"]
