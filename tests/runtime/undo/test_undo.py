import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from agentstate import Agent, DidNotHappen, ToolContext, tool
from agentstate.runtime.control import verification
from agentstate.runtime.frontends import pauses
from agentstate.runtime.models import Run
from tests.support import doors
from tests.support.doors import approved, at, do, undo
from tests.support.provider import Says


def test_an_undo_is_a_call_of_its_own_linked_to_what_it_undoes(user, admin, chat, done):
    call = do(chat, at("open_door", why="not passed on"))
    assert user.get(f"calls/{call}/")["undo"] is None
    assert undo(user, call) == 202
    assert done() == ["open a", "close a"]

    undoing, undone = user.all("calls/")
    assert (undoing["tool"], undoing["arguments"]) == ("close", {"door": "a"})
    assert (undoing["undoes"], undone["undo"]["status"]) == (call, "done")
    (event,) = admin.all("audit/?action=tool.called&tool=close")
    assert event["facts"]["undoes"] == call
    assert len(admin.all("audit/?action=tool.undone")) == 1
    assert undo(user, undoing["id"]) == 409


def test_an_agent_cannot_call_an_undo_that_it_was_not_given(chat, done):
    chat.say([at("close")])
    assert chat.results()[0][1].startswith("There is no tool called close.")
    assert done() == []


def test_it_is_undone_once_however_many_ask_at_once(team, user, reviewer, admin, chat, done):
    call = approved(chat, reviewer, at("grant"))
    people = [user, reviewer, admin] * 3
    assert all(person.key for person in people)

    def ask(person):
        status = person.request("POST", f"calls/{call}/undo/").status_code
        team.work()
        return status

    with ThreadPoolExecutor(len(people)) as pool:
        assert {*pool.map(ask, people)} == {202}
    assert undo(admin, call) == 202
    assert done() == ["grant a", "revoke a"]


def test_it_gets_the_arguments_as_a_reviewer_edited_them(team, user, reviewer, chat, done):
    call = do(chat, at("grant"))
    (request,) = user.pending()
    edited = reviewer.post(f"approvals/{request['id']}/edit/", arguments={"door": "b", "days": 2})
    assert (request["undo_after"], edited["undo_after"]) == (7 * 86_400, 2 * 86_400)
    reviewer.decide(request, revision=edited["revision"])
    team.work()
    undo(user, call)
    assert done() == ["grant b", "revoke b"]


@pytest.mark.parametrize("size", [1, 40_000])
def test_it_gets_real_values_the_whole_result_and_the_chats_context(user, admin, bank, size):
    chat, account = user.chat("porter", context={"shop": 7}), f"{size % 7}x9"  # Too short to find.
    undo(user, do(chat, ["book", {"account": account, "size": size}]))
    given, result, name, context, state, chat_id = json.loads(bank.payments[1][0])
    assert (given, result, name) == (account, {"ticket": "T" * size}, user.name)
    assert (context, state["booked"], chat_id) == ({"shop": 7}, True, chat.id)
    assert user.all("calls/")[0]["arguments"]["account"].startswith("[masked")


def test_a_value_that_is_marked_later_is_masked_in_its_undo_too(user, admin, chat):
    undo(user, do(chat, at("open_door", "ACCT-MARKED-LATE")))
    assert "ACCT-MARKED-LATE" in json.dumps(admin.all("audit/?tool=close"))
    chat.say([["book", {"account": "ACCT-MARKED-LATE"}]])
    assert "ACCT-MARKED-LATE" not in json.dumps([admin.all("audit/"), admin.all("calls/")])
    assert verification.verify(user.team.organisation.pk, by=None).problem == ""


def test_only_its_sender_its_approver_and_admins_may(team, user, reviewer, chat, done):
    call = approved(chat, reviewer, at("grant"))
    chat.share(guest := team.add("user"), "take_part")
    for person, status in [(guest, 403), (team.add("reviewer"), 404), (team.add("auditor"), 403)]:
        assert undo(person, call) == status
        assert person.browser.get(f"/undos/{call}/").status_code == 404
        person.submit("/undos/new/", calls=call)
    team.work()
    assert done() == ["grant a"]
    assert undo(reviewer, call) == 202
    assert done() == ["grant a", "revoke a"]


def test_a_right_that_has_been_lost_undoes_nothing(team, user, admin, reviewer, chat, done):
    chat.share(guest := team.add("user"), "take_part")
    call = approved(chat.seen_by(guest), reviewer, at("grant"))
    chat.share(guest, "read")
    admin.submit(f"/settings/members/{reviewer.member.pk}/", role="user")
    assert (undo(guest, call), undo(reviewer, call)) == (403, 404)
    assert done() == ["grant a"]


def test_an_undo_that_needs_review_gets_one_and_not_from_who_asked(
    team, user, reviewer, chat, done
):
    call = approved(chat, reviewer, at("suspend"))
    undo(reviewer, call)
    (request,) = user.pending()
    assert (request["tool"], request["undoes"], done()) == ("unlock", call, ["suspend a"])
    assert reviewer.inbox() == []
    assert reviewer.decide(request).status_code == user.decide(request).status_code == 403
    assert user.request("POST", f"approvals/{request['id']}/withdrawal/").status_code == 403

    other = team.add("reviewer")
    edit = other.request("POST", f"approvals/{request['id']}/edit/", {"arguments": {"door": "b"}})
    assert edit.status_code == 403
    other.decide(request)
    team.work()
    assert done() == ["suspend a", "unlock a"]


def test_a_rejected_undo_leaves_the_action_and_bothers_no_admin(team, user, admin, reviewer, chat):
    undo(user, call := approved(chat, reviewer, at("suspend")))
    reviewer.decide(user.pending()[0], "reject", comment="Not yet.")
    team.work()
    state = user.get(f"undos/{call}/")
    assert (state["status"], state["needs_admin"]) == ("failed", False)
    assert state["due_at"]
    assert "Reason: Not yet." in chat.page()


def test_an_admins_rules_hold_for_an_undo(user, admin, chat, done):
    admin.submit("/settings/rules/", tool="close", blocked="on", level=1, reviewers=1)
    undo(user, call := do(chat, at("open_door")))
    assert "blocked the tool close" in user.get(f"undos/{call}/")["detail"]
    assert done() == ["open a"]


@pytest.mark.parametrize("fault", [TimeoutError(), RuntimeError("after acting")])
def test_a_call_in_doubt_is_undone_only_once_it_is_settled(user, admin, chat, faults, done, fault):
    faults["open", "a"] = fault
    call = do(chat, at("open_door"))
    assert undo(user, call) == undo(admin, call) == 409
    admin.post(f"calls/{call}/settlement/", happened=True)
    assert undo(user, call) == 202
    assert done() == ["open a", "close a"]
    assert verification.verify(user.team.organisation.pk, by=None).problem == ""
    assert admin.all("audit/?action=tool.called&outcome=succeeded")[-1]["tool"] == "open_door"


def test_a_call_that_did_not_happen_or_has_no_undo_is_refused(user, chat, faults):
    faults["open", "a"] = DidNotHappen()
    for step, why in [(at("open_door"), "not taken effect"), (at("shout"), "has no undo")]:
        answer = user.request("POST", f"calls/{do(chat, step)}/undo/")
        assert (answer.status_code, why in answer.json()["detail"]) == (409, True)


@pytest.mark.parametrize("happened", [True, False])
def test_an_undo_of_unknown_outcome_waits_for_an_admin(user, admin, chat, faults, done, happened):
    faults["close", "a"] = TimeoutError()
    undo(user, call := do(chat, at("open_door")))
    assert undo(user, call) == 202
    state = user.get(f"undos/{call}/")
    assert (state["status"], state["needs_admin"]) == ("waiting", True)

    admin.post(f"calls/{user.all('calls/')[0]['id']}/settlement/", happened=happened)
    user.team.work()
    assert user.get(f"undos/{call}/")["status"] == "done"
    assert done().count("close a") == (1 if happened else 2)


@pytest.mark.parametrize(("outages", "status"), [(2, "done"), (99, "failed")])
def test_an_undo_that_is_found_not_to_have_happened_is_tried_again(user, load, outages, status):
    keys = []

    def never_arrived():
        raise DidNotHappen

    @tool(reconcile=never_arrived)
    def shut(ctx: ToolContext) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) <= outages:
            raise TimeoutError

    opener = tool(undo=shut)(doors.shout.function)
    chat = user.chat(load(Agent("opener", step=doors.follow_script, tools=[opener])))
    undo(user, call := do(chat, at("shout")))
    assert user.get(f"undos/{call}/")["status"] == status
    assert len({*keys}) == len(keys) == min(outages + 1, 10)


def test_an_undo_that_may_have_acted_is_tried_again_only_on_an_admins_word(
    user, admin, chat, faults, done
):
    faults["close", "a"] = RuntimeError("after acting")
    undo(user, call := do(chat, at("open_door")))
    assert undo(user, call) == undo(admin, call) == 409
    assert undo(user, call, is_checked=True) == 403
    assert done() == ["open a", "close a"]
    assert undo(admin, call, is_checked=True) == 202
    assert user.get(f"undos/{call}/")["status"] == "done"


def test_an_idempotent_undo_keeps_its_key_while_it_may_have_acted(user, chat, faults, bank):
    faults["revoke", "a"] = RuntimeError("after acting")
    undo(user, call := do(chat, at("lend")))
    undo(user, call)
    _, first, second = bank.entries
    assert first == second


def test_an_admins_word_is_not_passed_off_as_the_result(team, user, admin, chat, faults, done):
    faults["book", "ACCT-WORD"] = TimeoutError()
    call = do(chat, ["book", {"account": "ACCT-WORD"}])
    admin.post(f"calls/{call}/settlement/", happened=True)
    undo(user, call)
    assert "needs the call's result" in user.get(f"undos/{call}/")["detail"]
    assert done() == ["book ACCT-WORD"]


def test_the_agent_is_told(user, chat):
    undo(user, do(chat, at("open_door")))
    chat.say("What has happened?")
    assert json.loads(chat.contents()[-1]) == [["close", "open_door", True]]


def test_a_model_is_told_of_the_expiry_and_of_the_undo(user, load, provider):
    chat = user.chat(load(Agent("lender", tools=[doors.lend], memory_tokens=0)))
    provider.script += [Says(calls=[("c1", "lend", '{"door": "a"}')]), Says("Lent."), Says("Back.")]
    chat.say("Lend me a")
    assert "it was set to be undone on" in json.dumps(provider.requests[-1])
    undo(user, chat.calls()[0]["id"])
    chat.say("Do I have it?")
    sent = json.dumps(provider.requests[-1])
    assert "have been taken back" in sent
    assert "undone by revoke" in sent


def test_an_undone_action_is_no_repeat_and_no_duplicate(team, user, reviewer, chat, done):
    call = approved(chat, reviewer, at("grant"))
    undo(user, call)
    chat.at(chat.messages()[0], "resend", content=json.dumps([at("grant")]))
    (request,) = user.pending()
    assert request["queue"] == "default"  # A review, and no question about a repeat.
    assert "may be a duplicate" not in reviewer.page(f"/approvals/{request['id']}/")
    assert user.get(f"{chat.path}branches/2/")["effects"] == []


def test_the_same_action_waits_for_its_undo(team, user, reviewer, chat, done):
    undo(user, approved(chat, reviewer, at("suspend")))
    (of_undo,) = user.pending()
    run = chat.say([at("suspend")])
    reviewer.decide(next(asked for asked in user.pending() if asked["tool"] == "suspend"))
    team.work()
    with team.scope():
        (pause,) = pauses.of(Run.objects.get(pk=run["id"]), user.member)
    assert pause.text == "Waiting until the earlier actions have been undone."
    reviewer.decide(of_undo)
    team.work()
    assert done() == ["suspend a", "unlock a", "suspend a"]


def test_an_undo_that_is_declared_later_reaches_earlier_calls(user, chat, load, done):
    call = do(chat, at("shout"))
    mended = tool(undo=doors.close)(doors.shout.function)
    load(Agent("porter", step=doors.follow_script, tools=[mended]))
    undo(user, call)
    assert done() == ["shout a", "close a"]


def test_a_method_is_undone_by_a_method_of_the_same_object(user, load):
    class Shelf:
        def __init__(self):
            self.things = []

        @tool
        def take(self, door: str) -> None:
            self.things.remove(door)

        @tool(undo=take)
        def put(self, door: str) -> None:
            self.things.append(door)

    shelf = Shelf()
    agent = Agent("shelver", step=doors.follow_script, tools=[shelf.put, shelf.put, shelf.take])
    call = do(user.chat(load(agent)), at("put"))
    assert shelf.things == ["a"]
    undo(user, call)
    assert shelf.things == []


def _act(ctx: ToolContext, door: str, result: str = "") -> None: ...


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"undo": "close"}, "takes the tool itself"),
        ({"undo_after": doors.WEEK}, "needs an undo"),
        ({"undo": doors.close, "effect": "read"}, "only reads"),
        ({"undo": doors.sleep}, "only reads"),
        ({"undo": lambda window: None, "name": "x"}, "is not 1 to 64"),
        ({"undo": tool(name="x")(lambda window: None)}, "needs `window`"),
        ({"undo": tool(name="x")(lambda result: None)}, "Rename the parameter"),
        ({"undo": doors.close, "undo_after": 7}, "positive timedelta"),
        ({"undo": doors.close, "undo_after": timedelta()}, "positive timedelta"),
        ({"undo": doors.close, "undo_after": lambda days: days}, "needs `days`"),
        ({"compensate": doors.close}, "Use `undo`"),
    ],
)
def test_an_undo_that_could_not_work_is_refused_when_it_is_declared(options, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        tool(**options)(_act)


def test_an_undo_cannot_share_its_name_with_another_tool():
    with pytest.raises(ValueError, match="two tools are called close"):
        Agent("clash", tools=[doors.open_door, tool(name="close")(_act)])
