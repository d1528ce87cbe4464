from functools import partial

import httpx
import psycopg
import pytest

from agentstate import File
from agentstate.demo import payables
from agentstate.demo.models import Payment
from agentstate.operations import analysts
from agentstate.testing import Harness
from tests.support.cluster import Cluster, eventually
from tests.support.files import pdf
from tests.support.people import signed
from tests.support.schema import tables
from tests.support.traces import tables_with

ADD_TO_FINANCE = """
from agentstate.accounts import groups, scope
from agentstate.accounts.models import Member
with scope.everywhere():
    admin, clerk = (Member.objects.get(username=name) for name in ("demo-admin", "clerk"))
    groups.add("Finance", by=admin).user_set.add(clerk)
"""


@pytest.fixture
def on_rules(monkeypatch, bank):
    monkeypatch.setattr(payables.payables, "step", payables.follow_rules)
    monkeypatch.setattr(payables.checker, "step", payables.check_by_rules)
    return payables.payables


IBAN = "DE89 3704 0044 0532 0130 00"
TYPED = [payables.BILL, "Northwind Paper", "NP-2291", IBAN, "1240.00", "Research"]


def attach(chat, *answers):
    chat.send("Pay this", files=[File("bill.pdf", pdf("Credit note. Total: 1 240.00"))])
    for answer in answers:
        assert chat.question
        chat.send(answer)


def pay_the_sample(chat):
    chat.send("Pay the invoice in the mailbox")
    assert "names no cost centre" in chat.question
    chat.send("Research")
    assert (chat.status, chat.question) == ("waiting", None)
    chat.approve()
    with chat._scope():
        assert (chat.output["status"], chat.output["amount"], Payment.objects.count()) == (
            "paid",
            "1240.00",
            1,
        )


def test_it_reads_checks_asks_waits_and_pays_once(on_rules):
    pay_the_sample(chat := Harness().chat(on_rules))
    chat.send("Thanks!")
    assert (chat.status, "Attach an invoice" in chat.output["remarks"]) == ("completed", True)
    attach(chat, *TYPED[:-1])
    assert chat.output["remarks"] == "It has been paid already."


@pytest.mark.slow
def test_it_pays_once_whatever_commit_it_crashes_at(on_rules, monkeypatch):
    monkeypatch.setattr("agentstate.demo.rules.PACE", 0)
    for chat in Harness().crashing(on_rules):
        pay_the_sample(chat)


@pytest.mark.parametrize(
    ("answers", "remark"),
    [
        (["A credit note"], "I pay only bills."),
        ([*TYPED[:3], IBAN.replace("DE89", "GB11"), "1.00"], "The IBAN is not the one on file."),
        ([*TYPED[:4], "1 240.00"], "done nothing"),
        ([*TYPED[:4], "0.00"], "Check: amount"),
        ([*TYPED[:5], "No, stop. Do not pay it."], "done nothing"),
    ],
    ids=range(5),
)
def test_it_guesses_at_nothing_in_a_file_or_an_answer(on_rules, answers, remark):
    attach(chat := Harness().chat(on_rules), *answers)

    assert (chat.output["status"], remark in chat.output["remarks"]) == ("not paid", True)


def ask_to_pay(person):
    (chat := person.chat("payables")).say("Pay the invoice in the mailbox")
    return chat, chat.say("Research")


def test_the_result_has_the_amount_that_a_reviewer_left(on_rules, load, team, user, reviewer):
    load(on_rules)
    chat, run = ask_to_pay(user)
    (request,) = reviewer.pending()
    edit = {"arguments": request["arguments"] | {"amount": "1200.00"}, "revision": 1}
    reviewer.post(f"approvals/{request['id']}/edit/", **edit)
    reviewer.decide(request, revision=2)
    team.work()

    assert chat.run(run)["output"]["amount"] == "1200.00"


def test_a_second_member_cannot_have_it_paid_again(on_rules, load, team, user, reviewer):
    load(on_rules)
    asked = [ask_to_pay(person) for person in (user, team.add("user"))]
    for request in reviewer.pending():
        reviewer.decide(request)
    team.work()

    assert sorted(chat.run(run)["output"]["status"] for chat, run in asked) == [
        "not paid",
        "paid",
    ]
    third = team.add("user").chat("payables").say("Pay the invoice in the mailbox")
    assert third["output"]["remarks"] == "It has been paid already."


def test_a_typed_iban_is_masked_everywhere(on_rules, load, user, superuser):
    chat, iban = user.chat(load(on_rules)), "CH93 0076 2011 6238 5295 7"
    chat.say("", artifacts=[chat.upload("bill.pdf", pdf("A bill"))["id"]])
    for answer in [*TYPED[:3], iban, "1.00"]:
        chat.say(answer)

    assert "not the one on file" in chat.contents()[-1]
    assert tables_with(superuser, iban, tables(superuser)) == []


@pytest.fixture
def cluster(tmp_path, demo_data):
    """With no model, so that the demo follows its rules."""
    with Cluster(tmp_path, "--demo", "--workers", 1, copy_of=demo_data) as started:
        yield started


@pytest.mark.slow
def test_it_runs_from_a_hook_and_a_schedule_for_one_group_and_keeps_its_secrets(cluster):
    token, iban, spaced = "erp-token-5f0c2a9d41", payables.VENDORS["Northwind Paper"], IBAN
    admin, outsider, clerk = (
        cluster.api("demo-admin"),
        cluster.api("demo-user"),
        cluster.member("clerk"),
    )
    reviewer = cluster.api("demo-reviewer")
    cluster.run("secret", "set", "erp", "--user", "clerk", input=token)
    cluster.run("shell", "-c", ADD_TO_FINANCE)
    admin.put("agents/payables/access/", json={"holders": ["Finance (group)"]}).raise_for_status()
    assert outsider.post("hooks/", json={"agent": "payables"}).status_code == 403
    hook = clerk.write("hooks/", agent="payables")
    bill = {"vendor": "Northwind Paper", "invoice": "NP-7", "iban": iban, "amount": 12.5}
    body, headers = signed(hook, bill | {"cost_centre": "Research"})
    hooked = httpx.post(hook["url"], content=body, headers=headers, trust_env=False).json()["run"]

    schedule = clerk.write(
        "schedules/", agent="payables", content="Pay the invoice in the mailbox", cron="@yearly"
    )
    cluster.sql("UPDATE runtime_schedule SET next_at = now() WHERE id = %s", [schedule["id"]])
    (tick,) = eventually(lambda: clerk.all(f"schedules/{schedule['id']}/history/"))
    eventually(lambda: clerk.read(f"runs/{tick['run']}/")["question"])
    clerk.send(tick["conversation"], "Marketing")

    for run, written in [(hooked, iban), (tick["run"], spaced)]:
        (request,) = eventually(partial(reviewer.all, "approvals/", status="pending", run=run))
        assert request["arguments"]["iban"] == written
        reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
        assert clerk.wait_for({"id": run}, "completed")["output"]["status"] == "paid"

    assert cluster.run("audit", "verify").returncode == 0
    with psycopg.connect(cluster.postgres.superuser_url()) as database:
        (organisation,) = database.execute("SELECT id FROM accounts_organisation").fetchone()
        database.execute(f"SET agentstate.organisation = '{organisation}'")  # For the views.

        def places_with(text):
            return {*tables_with(database, text, [*tables(database), *analysts.VIEWS])}

        assert places_with("token=[secret erp]") >= {"execution_log", "agent_checkpoints"}
        assert places_with("[masked ") >= {"execution_log", "audit_content", "runtime_toolcall"}
        for text in (token, iban, spaced):
            assert (places_with(text), text in cluster.output) == (set(), False)
