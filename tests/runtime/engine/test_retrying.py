"""A run that is retried after a stop goes on with the work that the stop cut off."""

import io
import zipfile

import pytest

from agentstate import Agent
from agentstate.audit import export
from agentstate.audit.explorer import Query
from agentstate.demo import migration
from agentstate.demo.models import Reading
from agentstate.runtime.control import verification


def test_a_migration_that_is_cancelled_in_mid_copy_and_retried_copies_the_rest(
    team, user, admin, monkeypatch
):
    def cancel_once(seconds):
        if not cancelled:
            cancelled.append(admin.confirm(f"/runs/{run['id']}/control/", do="cancel"))

    monkeypatch.setattr(migration, "time", type("Clock", (), {"sleep": cancel_once}))
    monkeypatch.setattr("agentstate.demo.rules.PACE", 0)
    cancelled, run = [], (chat := user.chat("ruled-migrator")).send("Migrate 3,000 rows")
    team.work()
    assert chat.run(run)["status"] == "cancelled"
    admin.browser.post(f"/runs/{run['id']}/control/", {"do": "retry"})
    team.work()
    admin.decide(admin.pending()[0])
    team.work()
    assert [content for outcome, content in chat.results() if outcome == "succeeded"][1::2] == [
        "Copied 3,000 rows, going on from row 1,000.",
        "The new table is live, with 3,000 rows.",
    ]
    with team.scope():
        assert (chat.run(run)["status"], Reading.objects.count()) == ("completed", 3000)
    assert (admin.all("calls/?status=unknown"), "intact" in verdict(admin)) == ([], True)


def verdict(admin):
    return admin.browser.post("/audit/verify/").text


@pytest.mark.parametrize("was_approved", [False, True])
def test_a_call_that_never_ran_is_asked_for_again_and_needs_a_new_approval(
    team, user, chat, reviewer, bank, was_approved
):
    run = chat.say([["pay", {"order": "1"}], ["refund", {"order": "2"}]])
    if was_approved:
        reviewer.decide(reviewer.pending()[0])
    user.post(f"runs/{run['id']}/stop/")
    user.post(f"runs/{run['id']}/retry/")
    team.work()
    assert (chat.run(run)["status"], bank.payments) == ("waiting", [("1", "59")])
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert (chat.run(run)["status"], bank.payments) == ("completed", [("1", "59"), ("2", "59")])


def test_a_once_call_that_may_have_happened_is_not_made_again(team, user, chat, bank):
    bank.arm("1", "timeout")
    run = chat.say([["pay", {"order": "1"}]])
    user.post(f"runs/{run['id']}/stop/")
    user.request("POST", f"runs/{run['id']}/retry/")
    team.work()
    assert (len(bank.payments), [call["status"] for call in chat.calls()]) == (1, ["unknown"])


def test_a_hosted_graph_takes_its_stopped_call_up_too(team, user, load, reviewer, bank):
    from tests.support import graphs

    chat = user.chat(load(Agent("refunding", graph=graphs.refunding, tools=[graphs.refund])))
    run = chat.say("7")
    user.post(f"runs/{run['id']}/stop/")
    user.post(f"runs/{run['id']}/retry/")
    team.work()
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert (chat.contents()[-1], bank.payments) == ("Paid 59 for 7.", [("7", "59")])


@pytest.fixture
def cancelled_copy(team, user, admin, monkeypatch):
    def cancel_once(seconds):
        if not cancelled:
            cancelled.append(admin.post(f"runs/{run['id']}/stop/"))

    monkeypatch.setattr(migration, "time", type("Clock", (), {"sleep": cancel_once}))
    monkeypatch.setattr("agentstate.demo.rules.PACE", 0)
    cancelled, run = [], (chat := user.chat("ruled-migrator")).send("Migrate 3,000 rows")
    team.work()
    return chat, run


def test_the_record_of_a_resumed_call_can_be_exported(cancelled_copy, team, user):
    user.post(f"runs/{cancelled_copy[1]['id']}/retry/")
    team.work()
    for form in export.FORMATS:
        assert "tool.resumed" in "".join(export.export(Query(team.organisation.pk), form, by=None))
    assert b"sequel" in zipfile.ZipFile(io.BytesIO(user.download("members/me/data/"))).read(
        "audit.jsonl"
    )


def test_an_export_that_breaks_off_is_recorded_so(team, admin, monkeypatch):
    monkeypatch.setattr(export, "_json_lines", lambda events: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(export.export(Query(team.organisation.pk), "jsonl", by=None))
    assert len(admin.all("audit/?action=audit.exported_in_part")) == 1


def test_a_retry_gives_the_agent_the_settlement(cancelled_copy, team, user, admin):
    chat, run = cancelled_copy
    (call,) = admin.all("calls/?status=unknown")
    admin.post(f"calls/{call['id']}/settlement/", happened=False, result="Only a third was copied.")
    user.post(f"runs/{run['id']}/retry/")
    team.work()
    assert chat.results()[2:4] == [
        ("failed", "Only a third was copied."),
        ("succeeded", "Copied 3,000 rows."),
    ]
    assert admin.pending()[0]["arguments"] == {"rows": 3000}
    assert not verification.verify(team.organisation.pk, by=None).problem


def test_a_retry_waits_for_an_outcome_that_is_still_unknown_and_skips_no_later_call(
    chat, admin, hooks, bank
):
    def time_out():
        raise TimeoutError

    hooks["pay"] = time_out
    run = chat.say([["pay", {"order": "1"}], ["pay", {"order": "2"}]])
    for action in ("stop", "retry"):
        admin.post(f"runs/{run['id']}/{action}/")
        admin.team.work()
    assert chat.run(run)["status"] == "needs_attention"
    admin.post(f"calls/{admin.all('calls/?status=unknown')[0]['id']}/settlement/", happened=True)
    admin.team.work()
    assert (chat.run(run)["status"], [order for order, _ in bank.payments]) == (
        "completed",
        ["1", "2"],
    )
    assert not verification.verify(admin.team.organisation.pk, by=None).problem
