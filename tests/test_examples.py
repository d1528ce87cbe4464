"""The manual's examples run, and do what their pages say."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psycopg
import pytest
from django.test import override_settings
from openai import AsyncOpenAI
from standardwebhooks import WebhookVerificationError

from agentstate import Agent, Call, File, McpServer
from agentstate.runtime.definitions import loading, registry
from agentstate.server.embedded.service import free_port, is_free
from agentstate.testing import Harness
from tests.support import jobs
from tests.support.cluster import Cluster, eventually, example_in, examples_in, missing
from tests.support.people import signed
from tests.support.provider import Says
from tests.support.serving import CLIENTS


def names_in(source):
    exec(source, names := {})
    return names


@pytest.fixture
def chat_with(user, monkeypatch):
    def load(source):
        (agent,) = [value for value in names_in(source).values() if isinstance(value, Agent)]
        monkeypatch.setitem(registry.agents(), agent.name, agent)
        return user.chat(agent.name)

    return load


def test_the_readmes_agent_asks_only_for_large_refunds(chat_with, provider):
    calls = [(str(n), "refund", {"order_id": "7", "amount": n}) for n in (20, 200)]
    provider.script.append(Says(calls=calls))
    chat = chat_with(example_in("README.md"))
    assert chat.say("Refund it")["status"] == "waiting"
    assert chat.results() == [("succeeded", "Refunded 20 for order 7.")]


def test_the_policy_asks_the_user_their_manager_or_a_queue(team, provider, monkeypatch):
    treasury = names_in(example_in("docs/guides/approvals.md"))["treasury"]
    monkeypatch.setitem(registry.agents(), "treasury", treasury)
    user = team.add("user", manager=(manager := team.add("user")))
    calls = [(str(n), "wire", {"account": "a", "amount": n}) for n in (5, 5000, 50_000)]
    provider.script.append(Says(calls=calls))
    user.chat("treasury").say("Send them")
    asked = {r["arguments"]["amount"]: (r["queue"], r["by"]) for r in user.pending()}
    assert asked == {5: (None, None), 5000: (None, [manager.name]), 50_000: ("wires", None)}


def test_the_payer_pays_at_most_once_and_needs_no_admin_whenever_it_crashes(bank):
    names = names_in(example_in("docs/guides/crashes.md"))
    for chat in Harness().crashing(names["payer"], [Call("pay", {"invoice": "7"}), "Done."]):
        names["BANK"].clear()
        chat.send("Pay")
        is_paid = chat.messages[2].outcome == "succeeded"
        assert (chat.status, [*names["BANK"].values()]) == ("completed", ["Paid 7."] * is_paid)


def test_the_desks_grant_is_revoked_when_its_days_are_over(bank):
    script = [Call("grant", {"person": "someone", "system": "crm", "days": 2}), "Done."]
    chat = Harness().chat(names_in(example_in("docs/guides/undo.md"))["desk"], script)
    chat.send("Two days, please")
    chat.approve()
    chat.move_clock(timedelta(days=1))
    assert chat.undos == [("grant", "owed")]
    chat.move_clock(timedelta(days=1))
    assert chat.undos == [("grant", "done")]


def test_the_treasurer_stores_neither_the_iban_nor_the_token(bank):
    treasurer = names_in(example_in("docs/guides/secrets.md"))["treasurer"]
    script = [Call("pay", {"iban": "CH9300762011623852957", "amount": 12}), "Done."]
    (chat := Harness().chat(treasurer, script, secrets={"bank": "t0ps3cret"})).send("Pay")
    chat.approve()
    stored = r"Paid 12 to \[masked \w{12}\], with the token \[secret bank\]\."
    assert re.fullmatch(stored, chat.messages[2].content)


def test_the_writer_asks_its_own_model(chat_with, provider, user):
    chat_with(example_in("docs/guides/models.md")).say("Hello")
    request = provider.requests[0]
    assert (request["model"], user.name in request["messages"][0]["content"]) == ("NAME", True)


def test_the_payables_example_delegates_and_asks(bank):
    payables = names_in(example_in("docs/guides/composing.md"))["payables"]
    script = [Call("checker", {"task": "Check Acme"}), Call("vendor", {"name": "Acme"})]
    script += [{"may_be_paid": True, "reason": "Known"}, Call("ask_user", {"question": "Now?"})]
    (chat := Harness().chat(payables, script, context={"region": "EU"})).send("Pay Acme")
    assert (chat.messages[2].data, chat.question) == (script[2], "Now?")


def test_the_copier_waits_for_its_event(chat_with, user, team):
    chat = chat_with(example_in("docs/guides/long-runs.md"))
    assert chat.say("Go")["status"] == "waiting"
    user.post(f"{chat.path}events/", name="dump_ready", data={"pages": 3})
    team.work()
    assert chat.contents()[-1] == "Copied 3 pages."


def test_memory_carries_from_one_chat_to_the_next(chat_with, user):
    chat_with(example_in("docs/guides/memory.md")).say("I moved to Zurich")
    (later := user.chat("home")).say("Where do I live?")
    assert later.contents()[-1] == "The user lives in Zurich."


def test_the_helpdesk_example_cites_its_policies(bank):
    helpdesk = names_in(example_in("docs/guides/documents.md"))["helpdesk"]
    chat = Harness().chat(helpdesk, [Call("search_policies", {"query": "leave"}), "28 [1]"])
    chat.add_documents("policies", [File("leave.md", "Leave is 28 days.")])
    with override_settings(AGENTSTATE_EMBEDDINGS="", AGENTSTATE_MULTILINGUAL_EMBEDDINGS=""):
        chat.send("How much leave?")
    jobs.cancel_all("indexing")
    assert [cited.document for cited in chat.messages[-1].citations] == ["leave.md"]


def test_the_hosted_graph_asks_before_it_refunds(user, reviewer, team, monkeypatch):
    (agent,) = loading._bare_graphs(names_in(example_in("docs/guides/langgraph.md")), [])
    monkeypatch.setitem(registry.agents(), "refunds", agent)
    (chat := user.chat("refunds")).say("1042")
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert chat.contents()[-1] == "Refunded 1042."


def test_the_toolboxes_and_servers_are_declared():
    toolbox = names_in(example_in("docs/guides/made-agents.md"))["toolbox"]
    assert [*toolbox.tools] == ["refund", "ask_user"]
    ops = names_in(example_in("docs/guides/gateway.md"))["ops"]
    assert (ops.name, [*ops.tools]) == ("ops", ["deploy"])
    assert len(names_in(example_in("docs/guides/mcp-servers.md"))["helper"].servers) == 2


def test_a_webhooks_receiver_takes_only_what_is_signed():
    receive = names_in(example_in("docs/guides/notifications.md"))["approved_request"]
    hook = {"secret": "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"}
    body, headers = signed(hook, {"type": "approval.approved", "data": {"id": "7"}})
    assert receive(hook["secret"], body, headers) == "7"
    with pytest.raises(WebhookVerificationError):
        receive(hook["secret"], b"{}", headers)


class Billing(BaseHTTPRequestHandler):
    """Its one operation gives its own description."""

    def do_GET(self):
        operation = {"operationId": "describe", "responses": {"200": {"description": "It."}}}
        about = {"openapi": "3.1.0", "info": {"title": "Billing", "version": "1"}}
        body = json.dumps(about | {"paths": {"/about": {"get": operation}}}).encode()
        self.send_response(200 if self.headers["Authorization"] == "Bearer t0ken" else 401)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.mark.slow
def test_an_openapi_service_becomes_tools(bank):
    port = free_port()
    source = example_in("docs/guides/gateway.md", 1).replace("9000", str(port))
    with ThreadingHTTPServer(("127.0.0.1", 0), Billing) as billing:
        threading.Thread(target=billing.serve_forever, daemon=True).start()
        given = {"BILLING_URL": f"http://127.0.0.1:{billing.server_port}", "BILLING_TOKEN": "t0ken"}
        given["FASTMCP_CHECK_FOR_UPDATES"] = "off"
        server = subprocess.Popen([sys.executable, "-c", source], env=os.environ | given)
        try:
            eventually(lambda: not is_free(port), 90)
            tools = [McpServer(url=f"http://127.0.0.1:{port}/mcp", approval=False)]
            chat = Harness().chat(Agent("billing", tools=tools), [Call("describe"), "Done."])
            chat.send("Describe it")
        finally:
            server.kill()
            billing.shutdown()
    assert (chat.messages[2].outcome, "Billing" in chat.messages[2].content) == ("succeeded", True)


@pytest.fixture
def program(cluster, monkeypatch, capsys):
    monkeypatch.setenv("AGENTSTATE_URL", cluster.url)
    monkeypatch.setenv("AGENTSTATE_KEY", cluster.key("demo-user"))

    def run(source):
        names = names_in(re.sub('(model=|thread, |"agent": )"assistant"', '\\1"scripted"', source))
        return capsys.readouterr().out, names

    return run


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        (example_in("docs/guides/langgraph.md", 1), "That is message 1.\n"),
        (example_in("docs/guides/front-ends.md"), "You said: Again\nYou said: Good morning\n"),
        (example_in("docs/guides/front-ends.md", 1), "You said: Hello\n"),
    ],
    ids=["checkpointer", "openai", "langgraph"],
)
def test_an_outside_program(program, source, printed):
    assert program(source)[0] == printed


@pytest.mark.slow
def test_the_ag_ui_example_gets_a_reply(program):
    if not (CLIENTS / "node_modules").exists():
        missing("The JavaScript clients are not installed. Install Node.js, and run bin/clients.")
    (source,) = examples_in("docs/guides/front-ends.md", "js")
    command = ["node", "--input-type=module", "-e", source.replace("/assistant", "/scripted")]
    assert subprocess.check_output(command, cwd=CLIENTS, text=True) == "You said: Hello\n"


def test_the_schedule_is_set_and_the_hook_starts_a_run(program, cluster):
    printed, names = program(example_in("docs/guides/triggers.md"))
    user = cluster.api("demo-user")
    (schedule,) = [found for found in user.all("schedules/") if found["content"] == "Plan my day"]
    user.delete(f"schedules/{schedule['id']}/")
    (delivery,) = user.all(f"hooks/{names['hook']['id']}/history/")
    assert (printed, schedule["timezone"]) == ("202\n", "Europe/Zurich")
    user.wait_for({"id": delivery["run"]}, "completed")


def test_a_guarded_function_runs_once_it_is_approved(program, cluster):
    source, reviewer = example_in("docs/guides/programs.md"), cluster.api("demo-reviewer")
    assert program(source)[0] == "Call it again once a reviewer has decided.\n"
    waiting = reviewer.all("approvals/", status="pending", tool="refund")
    (request,) = [found for found in waiting if found["agent"] == "program"]
    reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
    assert program(source)[0] == "Refunded 250.\n"


def test_the_agents_sdk_example_pauses_and_resumes(program, cluster, provider):
    import agents

    agents.set_tracing_disabled(True)
    agents.set_default_openai_api("chat_completions")
    provider.script += [Says(calls=[("c", "cancel", {"order": "1042"})]), Says("It is cancelled.")]
    _, names = program(example_in("docs/guides/programs.md", 1))
    agents.set_default_openai_client(AsyncOpenAI())  # As in a new process: the old loop is closed.
    reviewer = cluster.api("demo-reviewer")
    (request,) = reviewer.all("approvals/", status="pending", tool="cancel")
    reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
    assert asyncio.run(names["days_later"]()).final_output == "It is cancelled."


@pytest.fixture(scope="module")
def demo(tmp_path_factory, demo_data):
    """A demo of its own, since these commands change its members and documents."""
    folder, agents = tmp_path_factory.mktemp("commands"), "agentstate.demo.agents"
    options = ["--demo", "--workers", 1]
    with Cluster(folder, *options, copy_of=demo_data, AGENTSTATE_AGENTS=agents) as cluster:
        yield cluster


def shell(demo, *scripts, **variables):
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"cwd": demo.folder, "env": demo.environment | variables | path, "text": True}
    done = subprocess.run(["bash", "-ec", "".join(scripts)], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.xdist_group("commands")
class TestCommands:
    def test_members_are_added_and_erased_and_the_record_verifies(self, demo):
        shell(demo, *examples_in("docs/guides/members.md", "sh"))
        trainees = "SELECT manager_id IS NOT NULL FROM accounts_member WHERE username = 'trainee'"
        assert demo.sql(trainees) == [(True,)]
        shell(demo, *examples_in("docs/guides/retention.md", "sh"))
        assert demo.sql(trainees) == []
        assert "intact" in shell(demo, *examples_in("docs/people/auditing.md", "sh"))

    def test_a_secret_is_set(self, demo):
        shell(demo, *examples_in("docs/guides/secrets.md", "sh"))
        assert "bank" in demo.run("secret", "list").stdout.split()

    def test_documents_are_added_for_their_readers(self, demo):
        (demo.folder / "handbook").mkdir()
        (demo.folder / "handbook/pets.md").write_text("No dogs.")
        (demo.folder / "salaries.md").write_text("Band A.")
        shell(demo, *examples_in("docs/guides/documents.md", "sh"))
        for name, seen in [("user", {"pets.md"}), ("manager", {"pets.md", "salaries.md"})]:
            names = {found["name"] for found in demo.api(f"demo-{name}").all("documents/")}
            assert names & {"pets.md", "salaries.md"} == seen

    def test_a_test_is_made_from_a_chat(self, demo):
        user = demo.api("demo-user")
        run = user.wait_for(user.ask("support", "Where's my package?"), "completed")
        shell(demo, *examples_in("docs/guides/testing.md", "sh"), CHAT=run["conversation"])
        assert "find_order" in (demo.folder / "test_refund.py").read_text()

    def test_a_customer_gets_a_token(self, demo):
        key = demo.run("key", "demo-admin", "--service").stdout.strip()
        script = examples_in("docs/guides/customers.md", "sh")
        token = json.loads(shell(demo, *script, AGENTSTATE_URL=demo.url, SERVICE_KEY=key))["token"]
        headers = {"Authorization": f"Bearer {token}"}
        models = httpx.get(f"{demo.url}/v1/models", headers=headers, trust_env=False).json()
        assert [model["id"] for model in models["data"]] == ["assistant"]

    def test_an_analyst_is_made_by_the_command_or_by_hand(self, demo):
        assert shell(demo, *examples_in("docs/reference/sql.md", "sh")).startswith("postgresql://")
        demo.sql(examples_in("docs/reference/sql.md", "sql")[0])
        login = {"user": "agentstate_analyst_1_finance", "password": "choose one"}
        with psycopg.connect(demo.postgres.url, **login) as analyst:
            assert ("demo-user",) in analyst.execute("SELECT user_name FROM user_profiles")

    def test_separate_processes_start_and_a_backup_restores(self, demo):
        serving, backing_up = examples_in("docs/guides/production.md", "sh")
        port = free_port()
        ready = f"curl -sf --retry 60 --retry-all-errors --retry-delay 1 127.0.0.1:{port}/readyz\n"
        stopping = "trap 'kill $(jobs -p)' EXIT\n"
        serving = serving.replace("--host 0.0.0.0", f"--port {port}")
        shell(demo, stopping, serving, ready, "test $(jobs -r | wc -l) = 3", **demo.joining)
        verify = "AGENTSTATE_DATA=restored agentstate audit verify"
        assert "intact" in shell(demo, backing_up, verify)
