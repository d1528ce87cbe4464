"""Promise 2, without killing a process; test_crashes.py does that."""

import asyncio
import http.client
import urllib.error

import httpx
import pytest
from django.db import OperationalError

from agentstate import DidNotHappen
from agentstate.demo.models import Order
from agentstate.runtime.engine import leases


def raising(error):
    def hook():
        raise error

    return hook


def wrapped(cause):
    error = RuntimeError("The client failed.")
    error.__cause__ = cause
    return error


def test_each_call_of_a_message_gets_its_result_in_order(chat):
    chat.say([["echo", {"value": 1}], ["missing", {}], ["look", {}], ["echo", {"value": ""}]])
    (first, missing, invalid, empty) = chat.results()
    assert (first, empty) == (("succeeded", "1"), ("succeeded", ""))
    assert missing[1].startswith("There is no tool called missing. Tools: pay,")
    assert invalid == ("failed", "Invalid arguments. order: Field required.")


@pytest.mark.parametrize("error", [ValueError("No."), SystemExit(1), DidNotHappen("No.")])
def test_an_ordinary_exception_is_a_failure_that_the_agent_is_told_of(chat, hooks, error):
    hooks["pay"] = raising(error)
    assert chat.say([["pay", {"order": "1"}]])["status"] == "completed"
    ((outcome, content),) = chat.results()
    assert (outcome, str(error) in content) == ("failed", True)


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError(),
        asyncio.TimeoutError(),  # noqa: UP041
        ConnectionResetError(),
        http.client.IncompleteRead(b""),
        httpx.ReadError(""),
        httpx.RemoteProtocolError(""),
        wrapped(httpx.ReadTimeout("")),
        urllib.error.URLError(TimeoutError()),
        ExceptionGroup("", [ValueError(), BrokenPipeError()]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_timeout_or_a_broken_connection_leaves_the_outcome_unknown(chat, hooks, bank, error):
    hooks["pay"] = raising(error)
    assert chat.say([["pay", {"order": "1"}]])["status"] == "needs_attention"
    assert [call["status"] for call in chat.calls()] == ["unknown"]
    assert bank.payments == [("1", "59")]


@pytest.fixture
def doubtful(chat, bank):
    bank.arm("1", "timeout")
    run = chat.say([["pay", {"order": "1"}]])
    return run, chat.calls()[0]


@pytest.mark.parametrize(("answer", "outcome"), [("yes", "succeeded"), ("no", "failed")])
def test_an_admin_settles_an_unknown_outcome_and_the_run_goes_on(
    chat, admin, team, bank, doubtful, answer, outcome
):
    run, call = doubtful
    assert call["id"] in admin.page("/outcomes/")
    form = {"happened": answer, "result": "Receipt 7", "comment": "I rang the bank."}
    admin.browser.post(f"/outcomes/{call['id']}/", form)
    team.work()
    assert (chat.run(run)["status"], chat.results()) == ("completed", [(outcome, "Receipt 7")])
    assert bank.payments == [("1", "59")]
    (event,) = admin.all("audit/?action=tool.called")
    assert (event["actor"], event["content"]["comment"]) == (admin.name, "I rang the bank.")
    assert "needs no settling" in admin.browser.post(f"/outcomes/{call['id']}/", form).text


def test_the_user_can_neither_settle_nor_retry_past_an_unknown_outcome(user, doubtful):
    run, call = doubtful
    settling = user.request("POST", f"calls/{call['id']}/settlement/", {"happened": False})
    assert settling.status_code == 403
    assert user.request("POST", f"runs/{run['id']}/retry/").status_code == 409


def test_an_unknown_outcome_outlives_a_stop_and_guards_against_a_repeat(
    chat, user, admin, bank, doubtful
):
    run, call = doubtful
    user.post(f"runs/{run['id']}/stop/")
    assert chat.results() == [("unknown", "Stopped. It may or may not have taken effect.")]
    assert chat.say([["pay", {"order": "1"}]])["status"] == "waiting"
    assert bank.payments == [("1", "59")]
    assert admin.post(f"calls/{call['id']}/settlement/", happened=True)["status"] == "succeeded"


def test_reconcile_settles_it_without_a_person(chat, bank):
    bank.arm("1", "timeout")
    bank.arm("before2", "timeout")
    chat.say([["pay_reconciled", {"order": "1"}], ["pay_reconciled", {"order": "2"}]])
    assert chat.results() == [
        ("succeeded", "The bank has the payment for 1."),
        ("failed", "It did not happen. The bank has no such payment."),
    ]


def test_an_idempotent_call_that_times_out_is_repeated_with_its_key(chat, team, bank, travel):
    bank.arm("1", "timeout")
    assert chat.say([["pay_by_key", {"order": "1"}]])["status"] == "waiting"
    travel(seconds=2)
    team.work()
    first, second = bank.entries
    assert (first, chat.results()) == (second, [("succeeded", "Paid 59 for 1.")])


def test_a_transactional_tool_that_fails_writes_nothing(chat, team, bank):
    bank.arm("1", "timeout")
    chat.say([["add_order", {"order": "1"}], ["add_order", {"order": "2"}]])
    with team.scope():
        assert [order.number for order in Order.objects.all()] == ["2"]


def test_a_cached_read_is_reused_by_its_user_until_it_is_old_or_they_act(
    user, admin, team, bank, travel
):
    def read(person=user, order="1"):
        (chat := person.chat()).say([["balance", {"order": order}]])
        return chat.results()[0][1]

    bank.arm("1", "timeout")
    failure, first = read(), read()
    assert ("Timeout" in failure, "Timeout" in first, read()) == (True, False, first)
    assert [e["facts"]["cache_hit"] for e in admin.all("audit/?tool=balance")] == [
        True,
        False,
        False,
    ]
    assert first not in {read(order="2"), read(admin)}
    user.chat().say([["pay", {"order": "1"}]])
    second = read()
    travel(minutes=4)
    assert first != second == read()
    travel(minutes=2)
    assert read() != second


class TestBranching:
    @pytest.fixture
    def forked(self, chat):
        chat.say("Hello")
        chat.say([["look", {"order": "1"}], ["pay", {"order": "1", "amount": 59}]])
        return chat.fork(chat.messages()[1])

    def test_a_new_branch_shows_the_effects_after_its_fork(self, chat, forked):
        (effect,) = forked["effects"]
        assert (effect["tool"], effect["result"]) == ("pay", "Paid 59 for 1.")
        assert "Paid 59 for 1." in chat.page()

    def test_a_fork_after_the_effect_has_nothing_to_show(self, chat, forked):
        assert chat.fork(chat.messages(branch=1)[-1])["effects"] == []

    @pytest.mark.parametrize("amount", [{"amount": 59.0}, {"amount": "59.00"}, {}])
    def test_a_repeat_waits_for_the_user_however_it_is_spelt(self, chat, bank, forked, amount):
        assert chat.say([["pay", {"order": "1"} | amount]])["status"] == "waiting"
        assert len(bank.payments) == 1
        assert "already done this" in chat.page()

    @pytest.mark.parametrize(("decision", "payments"), [("approve", 2), ("reject", 1)])
    def test_only_the_user_decides_on_a_repeat(
        self, chat, user, admin, team, bank, forked, decision, payments
    ):
        run = chat.say([["pay", {"order": "1"}]])
        (request,) = user.pending()
        assert admin.decide(request).status_code == 403
        user.decide(request, decision)
        team.work()
        assert (chat.run(run)["status"], len(bank.payments)) == ("completed", payments)

    def test_something_else_needs_no_confirmation(self, chat, forked):
        run = chat.say([["look", {"order": "1"}], ["pay", {"order": "2"}]])
        assert run["status"] == "completed"

    def test_an_approval_is_not_inherited(self, chat, user, reviewer, team, bank):
        chat.say([["refund", {"order": "1"}]])
        reviewer.decide(reviewer.pending()[0])
        team.work()
        chat.fork(chat.messages()[1])
        chat.say([["refund", {"order": "1"}]])
        assert chat.results()[0][1].endswith("It was not run here.")
        user.decide(user.pending()[0])
        team.work()
        assert (len(bank.payments), len(reviewer.pending())) == (1, 1)

    def test_two_branches_approved_side_by_side_do_not_both_pay(self, chat, reviewer, team, bank):
        chat.say("Hello")
        chat.say([["refund", {"order": "1"}]])
        chat.fork(chat.messages()[1])
        chat.say([["refund", {"order": "1"}]])
        for request in reviewer.pending():
            reviewer.decide(request)
        team.work()
        assert bank.payments == [("1", "59")]
        assert [request["queue"] for request in chat.person.pending()] == [None]


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_result_outlasts_a_connection_cut_as_it_is_saved(team, chat, bank, has_committed):
    seen = []

    def cut(**kwargs):
        seen.extend(bank.payments)
        if len(seen) == 1 + has_committed:
            raise OperationalError("The connection was cut.")

    leases.committing.connect(cut)
    try:
        run = chat.say([["pay", {"order": "1"}]])
    finally:
        leases.committing.disconnect(cut)
    assert (run["status"], bank.payments) == ("completed", [("1", "59")])
    assert chat.results() == [("succeeded", "Paid 59 for 1.")]
