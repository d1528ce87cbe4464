"""The manual's examples run, and the API's schema is whole."""

import asyncio
import re
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.test import override_settings
from openai import AsyncOpenAI

import agentstate
import agentstate_client
from agentstate import Agent, Call
from agentstate.commands import main
from agentstate.runtime.definitions import loading, registry
from agentstate.testing import Harness
from tests.support import jobs
from tests.support.cluster import ROOT, example_in
from tests.support.provider import Says


@pytest.fixture
def example(user, monkeypatch):
    def load(page):
        names = {}
        exec(example_in(page), names)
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


def test_the_payables_example_delegates_and_asks(bank):
    exec(example_in("docs/composing.md"), names := {})
    script = [Call("checker", {"task": "Check Acme"}), Call("vendor", {"name": "Acme"})]
    script += [{"may_be_paid": True, "reason": "Known"}, Call("ask_user", {"question": "Now?"})]
    (chat := Harness().chat(names["payables"], script, context={"region": "EU"})).send("Pay Acme")
    assert (chat.messages[2].data, chat.question) == (script[2], "Now?")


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


def test_memory_carries_from_one_chat_to_the_next(example, user):
    example("docs/memory.md").say("I moved to Zurich")
    (later := user.chat("home")).say("Where do I live?")
    assert later.contents()[-1] == "The user lives in Zurich."


def test_the_helpdesk_example_cites_its_policies(bank):
    exec(example_in("docs/documents.md"), names := {})
    chat = Harness().chat(
        names["helpdesk"], [Call("search_policies", {"query": "leave"}), "28 [1]"]
    )
    chat.add_documents("policies", [agentstate.File("leave.md", "Leave is 28 days.")])
    with override_settings(AGENTSTATE_EMBEDDINGS="", AGENTSTATE_MULTILINGUAL_EMBEDDINGS=""):
        chat.send("How much leave?")
    jobs.cancel_all("indexing")
    assert [cited.document for cited in chat.messages[-1].citations] == ["leave.md"]


def test_the_copier_waits_for_its_event(example, user, team):
    chat = example("docs/long-runs.md")
    assert chat.say("Go")["status"] == "waiting"
    user.post(f"{chat.path}events/", name="dump_ready", data={"pages": 3})
    team.work()
    assert chat.contents()[-1] == "Copied 3 pages."


def test_the_hosted_graph_asks_before_it_refunds(user, reviewer, team, monkeypatch):
    exec(example_in("docs/langgraph.md", 1), names := {})
    (agent,) = loading._bare_graphs(names, [])
    monkeypatch.setitem(registry.agents(), "refunds", agent)
    (chat := user.chat("refunds")).say("1042")
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert chat.contents()[-1] == "Refunded 1042."


def test_the_treasurer_stores_neither_the_iban_nor_the_token(bank):
    exec(example_in("docs/access.md"), names := {})
    script = [Call("pay", {"iban": "CH9300762011623852957", "amount": 12}), "Done."]
    (chat := Harness().chat(names["treasurer"], script, secrets={"bank": "t0ps3cret"})).send("Pay")
    chat.approve()
    stored = r"Paid 12 to \[masked \w{12}\], with the token \[secret bank\]\."
    assert re.fullmatch(stored, chat.messages[2].content)


def test_the_hook_example_starts_a_run(cluster):
    exec(example_in("docs/triggers.md"), names := {})
    hook = (user := cluster.api("demo-user")).write("hooks/", agent="support")
    answer = names["deliver"](hook["url"], hook["secret"], {"order": "1042"})
    assert answer.status_code == 202
    user.wait_for({"id": answer.json()["run"]}, "completed")


def test_the_desks_grant_is_revoked_when_its_days_are_over():
    exec(example_in("docs/undo.md"), names := {})
    script = [Call("grant", {"person": "someone", "system": "crm", "days": 2}), "Done."]
    (chat := Harness().chat(names["desk"], script)).send("Two days, please")
    chat.approve()
    chat.move_clock(timedelta(days=1))
    assert chat.undos == [("grant", "owed")]
    chat.move_clock(timedelta(days=1))
    assert chat.undos == [("grant", "done")]


def test_the_toolbox_example_offers_two_tools():
    exec(example_in("docs/made-agents.md"), names := {})
    assert list(names["toolbox"].tools) == ["refund", "ask_user"]


def test_the_gateways_examples_name_their_toolboxes():
    exec(example_in("docs/gateway.md") + example_in("docs/guides.md"), names := {})
    assert (names["finance"].name, len(names["finance"].servers)) == ("finance", 1)
    assert (names["ops"].name, [*names["ops"].tools]) == ("ops", ["deploy"])


def test_the_django_guides_refund_waits_for_a_reviewer(cluster, monkeypatch):
    monkeypatch.setenv("AGENTSTATE_URL", cluster.url)
    monkeypatch.setenv(
        "AGENTSTATE_KEY", cluster.run("key", "demo-admin", "--service").stdout.strip()
    )
    exec(example_in("docs/guides.md", 2), names := {})
    assert names["request_refund"]("demo-user", "guide") == "A reviewer has yet to decide."
    reviewer = cluster.api("demo-reviewer")
    waiting = reviewer.all("approvals/", status="pending", tool="refund")
    (request,) = [found for found in waiting if found["arguments"] == {"order": "guide"}]
    reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
    assert names["request_refund"]("demo-user", "guide") == "Refunded guide."


def test_the_mcp_example_declares_two_servers():
    exec(example_in("docs/mcp.md"), names := {})
    assert len(names["helper"].servers) == 2


@pytest.fixture
def program(cluster, monkeypatch, capsys):
    def run(page):
        monkeypatch.setenv("AGENTSTATE_URL", cluster.url)
        monkeypatch.setenv("AGENTSTATE_KEY", cluster.key("demo-user"))
        source = example_in(f"docs/{page}.md")
        exec(re.sub('(start\\(|model=|thread, )"assistant"', '\\1"scripted"', source), names := {})
        return capsys.readouterr().out, names

    return run


@pytest.mark.parametrize(
    ("page", "ending"),
    [
        ("client", "status\nCall it again once a reviewer has decided.\n"),
        ("langgraph", "That is message 1.\n"),
        ("responses", "You said: Again\n"),
        ("chat-completions", "You said: Again\n"),
        ("langgraph-api", "You said: Hello\n"),
    ],
)
def test_an_outside_program(program, cluster, page, ending):
    assert program(page)[0].endswith(ending)
    reviewer = cluster.api("demo-reviewer")
    for request in reviewer.all("approvals/", status="pending", tool="refund"):
        reviewer.write(f"approvals/{request['id']}/decision/", decision="reject", comment="No")


def test_the_agents_sdk_example_pauses_and_resumes(program, cluster, provider):
    import agents

    agents.set_tracing_disabled(True)
    agents.set_default_openai_api("chat_completions")
    provider.script += [Says(calls=[("c", "cancel", {"order": "1042"})]), Says("It is cancelled.")]
    _, names = program("openai-agents")
    agents.set_default_openai_client(AsyncOpenAI())  # As in a new process: the old loop is closed.
    reviewer = cluster.api("demo-reviewer")
    (request,) = reviewer.all("approvals/", status="pending", tool="cancel")
    reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
    assert asyncio.run(names["days_later"]()).final_output == "It is cancelled."


def test_the_manual_names_the_whole_public_surface():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    listed = (ROOT / "docs/compatibility.md").read_text()
    assert [
        n for n in agentstate.__all__ + agentstate_client.__all__ if f"`{n}`" not in listed
    ] == []
    assert [
        name for name in main.agentstate.commands if not re.search(f"`{name}[` ]", manual)
    ] == []
    read = re.findall(r'"(AGENTSTATE_\w+)"', (ROOT / "agentstate/settings.py").read_text())
    assert {name for name in read if name not in manual} == {
        "AGENTSTATE_DATABASE_CONFINED"
    }  # Internal.


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text().lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in slugs, (page, path, anchor)
