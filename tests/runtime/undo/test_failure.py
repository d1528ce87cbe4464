import json

import pytest

from agentstate import Agent, DidNotHappen
from agentstate.testing import Harness
from tests.support import doors
from tests.support.doors import approved, at, undo


def test_a_failed_run_undoes_its_actions_and_its_sub_agents_newest_first(user, done):
    task = {"task": json.dumps([at("open_door", "b"), at("lend", "c")])}
    chat = user.chat("careful")
    run = chat.say([at("open_door"), ["porter", task], at("open_door", "d"), "fail"])
    assert run["status"] == "failed"
    assert done()[4:] == ["close d", "revoke c", "close b", "close a"]
    assert chat.page().count(">Undone<") >= 4


def test_only_that_runs_actions_are_undone_and_only_if_the_agent_asks(user, chat, done):
    chat.say([at("open_door"), "fail"])
    careful = user.chat("careful")
    careful.say([at("open_door", "b")])
    careful.say([at("open_door", "c"), "fail"])
    assert done() == ["open a", "open b", "open c", "close c"]


def test_what_could_not_be_undone_is_listed_for_the_user_and_the_admins(user, admin, faults, done):
    faults["close", "b"] = DidNotHappen("It is jammed.")
    chat = user.chat("careful")
    chat.say([at("open_door"), at("open_door", "b"), at("shout"), "fail"])
    assert done()[3:] == ["close a"]
    for page in (chat.page(), admin.page("/undos/")):
        assert "It is jammed." in page
        assert "Its tool has no undo." in page
    assert "actions that could not be undone" in admin.page("/overview/")
    for left in admin.all("undos/?needs_admin=true"):
        admin.post(f"undos/{left['call']}/cancellation/", reason="Seen to by hand")
    assert "could not be undone" not in admin.page("/overview/")


def test_a_run_whose_actions_were_undone_cannot_be_retried(user):
    chat = user.chat("careful")
    run = chat.say([at("open_door"), "fail"])
    refusal = user.request("POST", f"runs/{run['id']}/retry/")
    assert (refusal.status_code, "undone" in refusal.json()["detail"]) == (409, True)
    assert "/retry/" not in chat.page()


def test_a_retry_lets_what_had_no_undo_stand(team, user, admin, load):
    chat = user.chat("careful")
    run = chat.say([at("shout"), "fail"])
    assert "could not be undone" in admin.page("/overview/")
    load(Agent("careful", step=lambda turn: "Mended.", undo_on_failure=True))
    user.post(f"runs/{run['id']}/retry/")
    team.work()
    assert (chat.run(run)["status"], admin.all("undos/")) == ("completed", [])


def test_the_next_message_acts_only_after_the_undos(team, user, done):
    chat = user.chat("careful")
    chat.send([at("open_door"), at("open_door", "b"), "fail"])
    chat.say([at("open_door", "c")])
    assert done()[2:] == ["close b", "close a", "open c"]


def test_older_actions_wait_for_an_undo_that_needs_review(team, user, reviewer, done):
    user.chat("careful").say([at("open_door"), at("suspend"), "fail"])
    reviewer.decide(user.pending()[0])
    team.work()
    assert done() == ["open a", "suspend a"]  # Or a user could fail a run to escape a suspension.
    reviewer.decide(user.pending()[0])
    team.work()
    assert done()[2:] == ["unlock a", "close a"]


def test_a_user_cannot_take_what_a_failure_left_off_the_admins_list(team, user, admin, reviewer):
    call = approved(user.chat("careful"), reviewer, at("suspend"), "fail")
    reviewer.decide(user.pending()[0], "reject", comment="No")
    team.work()
    undo(user, call)
    user.post(f"approvals/{user.pending()[0]['id']}/withdrawal/")
    team.work()
    assert [left["call"] for left in admin.all("undos/?needs_admin=true")] == [call]


def test_an_action_in_doubt_is_undone_once_it_is_settled(team, user, admin, faults, done):
    faults["open", "b"] = faults["open", "c"] = RuntimeError("after acting")
    chat = user.chat("careful")
    chat.say([at("open_door"), at("open_door", "b"), at("open_door", "c"), "fail"])
    assert done()[3:] == ["close a"]
    assert "actions with an unknown outcome" in admin.page("/overview/")
    not_done, was_done, _ = chat.calls()
    admin.post(f"calls/{was_done['id']}/settlement/", happened=True)
    admin.post(f"calls/{not_done['id']}/settlement/", happened=False)
    team.work()
    assert done()[4:] == ["close b"]
    assert [undo["status"] for undo in admin.all("undos/")] == ["done", "done"]
    assert "Later succeeded" in chat.page()


def test_a_caller_is_told_that_its_failed_sub_agent_is_being_undone(user, load, done):
    chat = user.chat(load(Agent("boss", step=doors.follow_script, tools=[doors.careful])))
    chat.say([["careful", {"task": json.dumps([at("open_door"), "fail"])}]])
    assert "are undone, or being undone" in chat.results()[0][1]
    assert done() == ["open a", "close a"]


def test_a_stopped_run_undoes_nothing_by_itself_but_offers_it(team, user, done):
    chat = user.chat("careful")
    run = chat.say([at("open_door"), at("open_door", "b"), ["sleep", {"seconds": 9999}]])
    user.post(f"runs/{run['id']}/stop/")
    team.work()
    assert len(done()) == 2
    assert (offer := f"/undos/new/?run={run['id']}") in chat.page()
    assert "2 actions would be undone, newest first" in user.page(offer)
    user.submit("/undos/new/", calls=" ".join(call["id"] for call in chat.calls()))
    team.work()
    assert done()[2:] == ["close b", "close a"]


@pytest.mark.slow
def test_it_is_undone_once_through_a_crash_at_every_commit(bank):
    script, chats = json.dumps([at("lend"), at("lend", "b"), "fail"]), 0
    for chat in Harness().crashing(doors.careful):
        before, chats = len(bank.entries), chats + 1
        chat.send(script)
        if chat.status == "needs_attention":
            chat.settle(happened=len(bank.entries) - before == sum(1 for _ in chat.undos) + 1)
        new = [*dict.fromkeys(map(tuple, bank.entries[before:]))]  # One key is one effect.
        lent = [door for door, verb, _ in new if verb == "lend"]
        assert [door for door, verb, _ in new if verb == "revoke"] == lent[::-1]
        assert (chat.status, chat.undos) == ("failed", [("lend", "done")] * len(lent))
    assert chats > 25
