"""Promise 5: history cannot be rewritten unnoticed."""

import csv
import io
import json

import psycopg
import pytest
from django.db import DatabaseError, connection
from django.utils.html import strip_tags

from agentstate import Agent, DidNotHappen, Retry, ToolContext, tool
from agentstate.audit import chain, export
from agentstate.audit.models import Event
from agentstate.runtime.control import verification
from tests.support.agents import follow_script

TABLES = ["audit_event", "audit_content", "audit_link"]


@pytest.fixture
def called(chat, reviewer, admin, team):
    """The event of an approved refund, with others before and after it."""
    chat.say([["look", {"order": "Zürich 東京都"}], ["refund", {"order": "=1+1"}]])
    reviewer.decide(reviewer.pending()[0], comment="Lost in the post")
    team.work()
    return admin.all("audit/?action=tool.called&tool=refund")[0]


@pytest.fixture
def tamper(superuser, team, called):
    chain.seal(team.organisation.pk)
    superuser.execute("SET session_replication_role = replica")  # No trigger fires.

    def run(statements):
        values = called | {"organisation": team.organisation.pk}
        superuser.execute(statements.format(**values))

    return run


def verify(team, known=None):
    return verification.verify(team.organisation.pk, by=None, known=known)


def tools(admin, query):
    return [event["tool"] for event in admin.all(f"audit/?action=tool.called&{query}")]


def test_a_call_is_recorded_with_who_approved_it_and_why(chat, user, reviewer, called):
    (call,) = [call for call in chat.calls() if call["tool"] == "refund"]
    assert called["content"] == {
        "arguments": {"order": "=1+1", "amount": "59"},
        "result": "Paid 59 for =1+1.",
        "decisions": [{"by": reviewer.name, "decision": "approved", "comment": "Lost in the post"}],
    }
    facts = called["facts"]
    assert (facts["attempts"], facts["cache_hit"], facts["agent_version"]) == (1, False, "7")
    assert facts["duration_ms"] >= 0
    assert (called["user"], called["outcome"]) == (user.name, "succeeded")
    assert (called["run_id"], called["approval_id"]) == (call["run"], call["approval"])
    assert called["checkpoint_id"] == chat.messages()[-2]["checkpoint"]


def test_an_edited_calls_row_shows_the_edit_and_the_editor(team, chat, reviewer, admin):
    chat.say([["refund", {"order": "1", "amount": 500}]])
    (request,), editor = reviewer.pending(), team.add("reviewer")
    changed = {"order": "1", "amount": "40"}
    editor.post(f"approvals/{request['id']}/edit/", arguments=changed, comment="Only the fee")
    reviewer.decide(request, revision=2)
    team.work()
    (event,) = admin.all(f"audit/?action=tool.called&reviewer={editor.name}")
    assert event["content"]["edits"] == [
        {
            "by": editor.name,
            "comment": "Only the fee",
            "before": request["arguments"],
            "after": changed,
        }
    ]
    for path in ("/audit/", f"/audit/{event['id']}/"):
        words = " ".join(strip_tags(admin.page(path)).split())
        assert f"Edited by {editor.name}: Amount from 500 to 40. “Only the fee”" in words


class TestASettledCall:
    @pytest.fixture
    def doubtful(self, team, chat, reviewer, bank, travel):
        """It waited an hour for approval, and its outcome has been unknown for a day."""
        bank.arm("1", "timeout")
        run = chat.say([["refund", {"order": "1"}]])
        travel(hours=1)
        reviewer.decide(reviewer.pending()[0])
        team.work()
        travel(days=1)
        return run, chat.calls()[0]

    def row(self, admin):
        page = admin.page("/audit/").partition('<ul class="rows">')[2]
        return " ".join(strip_tags(page).split())

    def test_it_is_the_agents_call_and_the_admins_word(self, user, admin, doubtful):
        _, call = doubtful
        admin.post(f"calls/{call['id']}/settlement/", happened=True)
        assert f"Succeeded by scripted for {user.name}" in self.row(admin)
        assert f"Settled by {admin.name}" in self.row(admin)
        last = admin.get(f"approvals/{call['approval']}/")["history"][-1]
        assert (last["kind"], last["actor"]) == ("executed", None)

    def test_it_does_not_stay_unknown_after_a_stop(self, user, admin, doubtful):
        run, call = doubtful
        user.post(f"runs/{run['id']}/stop/")
        assert tools(admin, "outcome=unknown") == ["refund"]
        admin.post(f"calls/{call['id']}/settlement/", happened=True, result="Receipt 7")
        assert (tools(admin, "outcome=unknown"), tools(admin, "outcome=succeeded")) == (
            [],
            ["refund"],
        )
        assert "Unknown" not in self.row(admin)
        assert f"Settled by {admin.name} → Receipt 7" in self.row(admin)
        sequel = admin.all("audit/?action=tool.called")[0]["sequel"]
        assert (sequel["actor"], sequel["outcome"]) == (admin.name, "succeeded")
        assert admin.browser.get("/audit/charts/").context["tools"][0]["failures"] == 0

    def test_its_duration_has_none_of_the_waits(self, admin, doubtful):
        admin.post(f"calls/{doubtful[1]['id']}/settlement/", happened=True)
        assert admin.all("audit/?action=tool.called")[0]["facts"]["duration_ms"] < 60_000


def test_a_duration_leaves_out_a_wait_for_approval_between_attempts(
    team, user, admin, load, travel
):
    @tool(retry=Retry(2))
    def flaky(ctx: ToolContext) -> None:
        if ctx.attempt == 1:
            raise DidNotHappen

    user.chat(load(Agent("mine", step=follow_script, tools=[flaky]))).say([["flaky"]])
    admin.browser.post("/settings/rules/", {"tool": "flaky", "level": 1, "reviewers": 1})
    for _ in range(2):
        travel(hours=1)
        team.work()
    admin.decide(admin.pending()[0])
    team.work()
    facts = admin.all("audit/?action=tool.called")[0]["facts"]
    assert (facts["attempts"], facts["duration_ms"] < 60_000) == (2, True)


def test_only_admins_read_the_record(user, reviewer, called):
    for person in (user, reviewer):
        assert person.request("GET", "audit/").status_code == 403
        assert person.browser.get("/audit/export.csv").status_code == 403


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "verb", ["UPDATE {} SET organisation_id = 1", "DELETE FROM {}", "TRUNCATE {}"]
)
def test_the_database_refuses_changes_even_from_a_superuser(team, superuser, table, verb):
    with (
        pytest.raises(DatabaseError, match="append-only"),
        team.scope(),
        connection.cursor() as own,
    ):
        own.execute(verb.format(table))
    with pytest.raises(psycopg.Error, match="append-only"):
        superuser.execute(verb.format(table))


def test_an_untouched_record_verifies_over_several_batches(team, called, monkeypatch):
    monkeypatch.setattr(chain, "BATCH", 3)
    monkeypatch.setattr("agentstate.audit.verification.BATCH", 4)
    verdict = verify(team)
    with team.scope():
        assert (verdict.problem, verdict.head.number) == ("", Event.objects.count())
    assert verify(team, verdict.head) == verdict


SWAP = """
UPDATE audit_link SET number = -number WHERE event_id IN ({id} - 1, {id});
UPDATE audit_link SET number = -number + CASE event_id WHEN {id} THEN -1 ELSE 1 END WHERE number < 0
"""


@pytest.mark.parametrize(
    ("statements", "finding"),
    [
        ("UPDATE audit_event SET outcome = 'failed' WHERE id = {id}", "was altered"),
        ("UPDATE audit_event SET at = at - interval '1us' WHERE id = {id}", "was altered"),
        ("UPDATE audit_event SET facts = '[]' WHERE id = {id}", "was altered"),
        ("UPDATE audit_content SET body = '{{}}' WHERE event_id = {id}", "content altered"),
        ("DELETE FROM audit_content WHERE event_id = {id}", "content removed"),
        ("DELETE FROM audit_event WHERE id = {id}", "was removed"),
        (SWAP, "was reordered"),
        (
            "UPDATE conversations_checkpoint SET payload = replace(payload::text, '59', '5')::json"
            " WHERE id = {checkpoint_id}",
            "tool result that was altered",
        ),
        (
            "DELETE FROM conversations_checkpoint WHERE id = {checkpoint_id}",
            "call that was removed",
        ),
        ("UPDATE runtime_toolcall SET arguments = '{{}}' WHERE id = '{call_id}'", "in the ledger"),
    ],
    ids=range(10),
)
def test_verify_names_the_event_that_a_superuser_touched(
    team, admin, called, tamper, statements, finding
):
    tamper(statements)
    verdict = verify(team)
    assert (verdict.event_id, finding in verdict.problem) == (called["id"], True)
    assert finding in admin.browser.post("/audit/verify/").text


def test_an_event_removed_with_its_link_leaves_a_gap(team, tamper):
    tamper("DELETE FROM audit_link WHERE event_id = {id}; DELETE FROM audit_event WHERE id = {id}")
    verdict = verify(team)
    assert verdict.problem.startswith(f"Number {verdict.head.number + 1} in the chain")


def test_an_event_outside_the_chain_is_found(team, called, tamper):
    tamper("DELETE FROM audit_link WHERE event_id >= {id} AND organisation_id = {organisation}")
    assert verify(team).problem.startswith(f"Event {called['id']} is not in the chain")


def test_a_saved_head_shows_a_cut_tail_even_after_the_chain_has_grown_again(team, user, tamper):
    saved = chain.Head.parse(f"\ufeff {verify(team).head}\r\n")
    tamper(
        "DELETE FROM audit_link WHERE event_id >= {id} AND organisation_id = {organisation};"
        "DELETE FROM audit_event WHERE id >= {id} AND organisation_id = {organisation}"
    )
    assert verify(team).problem == ""
    assert "its tail was removed" in verify(team, saved).problem
    user.chat().say("Hello")
    assert "was rewritten" in verify(team, saved).problem


def test_the_explorer_filters(team, user, reviewer, admin, called):
    other = team.add("user")
    other.chat().say([["look", {}]])
    assert tools(admin, "") == tools(admin, "limit=1&agent=scripted") == ["look", "refund", "look"]
    assert tools(admin, f"user={user.name}") == ["refund", "look"]
    assert tools(admin, f"reviewer={reviewer.name}") == tools(admin, "text=lost+POST") == ["refund"]
    assert tools(admin, "text=scripted&limit=1") == tools(admin, "")
    assert tools(admin, "outcome=failed") == tools(admin, "text=zurich") == ["look"]
    assert tools(admin, "text=東京") == tools(admin, f"until={called['at'][:26]}") == ["look"]
    assert tools(admin, "text=京東") == tools(admin, "text=!:*'") == tools(admin, "agent=x") == []
    assert "no member called nobody" in admin.browser.get("/audit/?user=nobody").text


def test_what_an_agent_did_for_a_user_today_is_one_page(user, admin, called):
    page = admin.page(f"/audit/?user={user.name}&agent=scripted&since={called['at'][:10]}T00:00")
    admin.give_reason(called["conversation_id"])
    for link in (
        f"/chats/{called['conversation_id']}/checkpoints/{called['checkpoint_id']}/",
        f"/approvals/{called['approval_id']}/",
    ):
        assert link in page
        assert "=1+1" in admin.page(link)


def test_the_charts_count_calls_failures_decisions_and_the_backlog(user, admin, called):
    user.chat().say([["look", {}], ["refund", {"order": "2"}]])
    context = admin.browser.get("/audit/charts/").context
    figures = [(row["tool"], row["calls"], row["failures"]) for row in context["tools"]]
    assert figures == [("look", 2, 1), ("refund", 1, 0)]
    assert [(row["name"], row["decisions"]) for row in context["waits"]] == [("default", 1)]
    assert [row["count"] for row in context["backlog"]][-2:] == [0, 1]


def test_exports_hold_the_filtered_events_and_are_themselves_recorded(admin, called, monkeypatch):
    monkeypatch.setattr(export, "BATCH", 1)
    lines, table = (
        b"".join(admin.browser.get(f"/audit/export.{form}?action=tool.called")).decode("utf-8-sig")
        for form in ("jsonl", "csv")
    )
    assert json.loads(lines.splitlines()[0]) == called
    refund, look = csv.DictReader(io.StringIO(table))
    assert (refund["result"], json.loads(look["arguments"])) == (
        "Paid 59 for =1+1.",
        {"order": "Zürich 東京都"},
    )
    assert len(admin.all("audit/?action=audit.exported")) == 2


@pytest.mark.parametrize(
    "value", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1"]
)
def test_no_cell_of_a_csv_is_a_formula(chat, admin, value):
    chat.say([["echo", {"value": value}]])
    table = b"".join(admin.browser.get("/audit/export.csv?tool=echo")).decode("utf-8-sig")
    assert [row["result"] for row in csv.DictReader(io.StringIO(table))] == [f"'{value}"]
