"""A run that is retried after a stop goes on with the work that the stop cut off."""

import pytest

from agentstate import Agent
from agentstate.demo import migration
from agentstate.demo.models import Reading


def test_a_migration_that_is_cancelled_in_mid_copy_and_retried_copies_the_rest(
    team, user, admin, monkeypatch
):
    def cancel_once(seconds):
        if not cancelled:
            cancelled.append(admin.browser.post(f"/runs/{run['id']}/control/", {"do": "cancel"}))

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
