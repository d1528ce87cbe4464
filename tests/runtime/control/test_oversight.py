"""The admin's hold on runs, and the limits that keep one tenant from starving another."""

import re
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

from agentstate.accounts import members
from agentstate.runtime.control import oversight
from agentstate.runtime.engine import leases, loop, readiness, wakeups
from tests.support.people import Team


def control(admin, run, action):
    response = admin.browser.post(path := f"/runs/{run['id']}/control/", {"do": action})
    if "Are you sure?" in response.text:
        admin.confirm(path, do=action)
        return
    assert response.status_code == 302, response.content


def test_a_paused_run_stops_at_its_next_checkpoint_and_resumes(team, chat, admin, hooks, bank):
    run = chat.send([["pay", {"order": "1"}]])
    hooks["step"] = lambda turn: control(admin, run, "pause")
    team.work()
    assert (chat.run(run)["detail"], bank.payments) == ("Paused by an admin.", [])
    assert "Resume" in admin.page("/runs/?tab=waiting")
    assert chat.person.request("POST", f"runs/{run['id']}/resume/").status_code == 403
    control(admin, run, "resume")
    team.work()
    assert (chat.run(run)["status"], bank.payments) == ("completed", [("1", "59")])


def test_an_approval_does_not_wake_a_paused_run(team, chat, admin, reviewer, bank):
    run = chat.say([["refund", {"order": "1"}]])
    admin.post(f"runs/{run['id']}/pause/")
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert bank.payments == []
    admin.post(f"runs/{run['id']}/resume/")
    team.work()
    assert bank.payments == [("1", "59")]


def test_the_page_sorts_runs_and_retries_and_cancels_them(team, user, admin, hooks, travel):
    hooks["step"] = lambda turn: 1 / 0
    failed = (broken := user.chat()).say("Hello")
    waiting = (gated := user.chat()).say([["refund", {"order": "1"}]])
    untaken = user.chat().send("Hello")

    def tabs_of(run):
        tabs = ["running", "waiting", "stuck", "failed"]
        return [tab for tab in tabs if f"run-{run['id']}" in admin.page(f"/runs/?tab={tab}")]

    assert list(map(tabs_of, [failed, waiting, untaken])) == [["failed"], ["waiting"], ["running"]]
    travel(minutes=1)
    assert tabs_of(untaken) == ["stuck"]
    control(admin, failed, "retry")
    control(admin, waiting, "cancel")
    team.work()
    assert (broken.run(failed)["status"], gated.run(waiting)["status"]) == (
        "completed",
        "cancelled",
    )


def test_a_run_that_keeps_killing_its_worker_is_set_aside(team, chat, admin, hooks, travel):
    deaths = []

    def die(turn):
        deaths.append(hooks.setdefault("step", die))
        raise KeyboardInterrupt

    hooks["step"] = die
    run = chat.send("Hello")
    for _ in range(20):
        with suppress(KeyboardInterrupt):
            team.work()
        travel(minutes=2)
    assert (len(deaths), chat.run(run)["status"]) == (readiness.MAX_CRASHES, "needs_attention")
    assert "Set aside" in admin.page("/runs/?tab=stuck")
    hooks.clear()
    control(admin, run, "retry")
    team.work()
    assert chat.run(run)["status"] == "completed"


def test_an_organisation_runs_no_more_at_once_than_its_limit_and_others_go_on(team, user):
    with team.scope():
        members.set_limits(team.organisation, max_runs=2)
    flood = [user.chat().send("Hello")["id"] for _ in range(4)]
    other = Team().add("user").chat()
    theirs = other.send("Hello")
    assert [str(run_id) for run_id in wakeups.due(10, team.organisation.pk)] == flood[:2]
    with leases.claimed(flood[0]), leases.claimed(flood[1]), leases.claimed(flood[2]) as third:
        assert (third, wakeups.due(10, team.organisation.pk)) == (None, [])
        loop.advance(theirs["id"])
    assert other.run(theirs)["status"] == "completed"


def test_organisations_take_turns_to_be_woken(user, superuser):
    superuser.execute("UPDATE runtime_run SET due_at = NULL")
    flood = [user.chat().send("Hello")["id"] for _ in range(3)]
    late = Team().add("user").chat().send("Hello")["id"]
    assert set(map(str, wakeups.due(2))) == {flood[0], late}


def test_requests_past_the_rate_are_refused_for_that_organisation_only(team, user, mid_minute):
    user.key, user.browser  # noqa: B018
    with team.scope():
        members.set_limits(team.organisation, max_requests=3)
    responses = [user.request("GET", "agents/") for _ in range(8)]
    assert (responses[0].status_code, responses[-1].status_code) == (200, 429)
    assert 0 < int(responses[-1]["Retry-After"]) <= 60
    assert 429 in {user.browser.get("/").status_code for _ in range(4)}
    assert Team().add("user").request("GET", "agents/").status_code == 200


class TestAFairShare:
    @pytest.fixture
    def flooded(self, team, user):
        """The user has sent more than there are places, and workers have taken all they may."""
        with team.scope():
            members.set_limits(team.organisation, max_runs=10)
        flood = [user.chat().send("Hello") for _ in range(12)]
        with ExitStack() as stack:
            taken = [stack.enter_context(leases.claimed(run["id"])) for run in flood]
            yield [run for run, lease in zip(flood, taken, strict=True) if not lease]

    def test_another_members_message_runs_at_once(self, team, flooded):
        run = (chat := team.add("user").chat()).send("Hi")
        assert [str(run_id) for run_id in wakeups.due(10, team.organisation.pk)] == [run["id"]]
        loop.advance(run["id"])
        assert chat.run(run)["status"] == "completed"

    def test_a_run_that_waits_its_turn_says_why(self, user, flooded):
        assert "many other runs at work" in user.page(f"/chats/{flooded[0]['conversation']}/")


def test_members_take_turns_to_be_woken(team, user):
    flood = [user.chat().send("Hello")["id"] for _ in range(3)]
    late = team.add("user").chat().send("Hello")["id"]
    assert set(map(str, wakeups.due(2, team.organisation.pk))) == {flood[0], late}


def test_cancelling_a_finished_run_says_that_it_is_too_late(chat, admin):
    run = chat.say("Hello")
    page = admin.browser.post(f"/runs/{run['id']}/control/", {"do": "cancel"}, follow=True).text
    assert ("has ended already, as completed" in page, "Cancelled." in page) == (True, False)


class TestManyAtOnce:
    def test_outcomes_are_settled_and_one_that_has_moved_on_is_named(self, team, user, admin, bank):
        for order in "123":
            bank.arm(order, "timeout")
            user.chat().say([["pay", {"order": order}]])
        calls = re.findall(r'name="call" value="([\w-]+)"', admin.page("/outcomes/"))
        admin.post(f"calls/{calls[0]}/settlement/", happened=False)
        form = {"call": calls, "happened": "yes", "comment": "All on the statement."}
        assert user.browser.post("/outcomes/settle/", form).status_code == 403
        page = admin.browser.post("/outcomes/settle/", form, follow=True).text
        assert ("You settled 2." in page, "1 not settled." in page) == (True, True)
        team.work()
        statuses = [user.get(f"calls/{call}/")["status"] for call in calls]
        assert statuses == ["failed", "succeeded", "succeeded"]
        assert ({run["status"] for run in user.all("runs/")}, len(bank.payments)) == (
            {"completed"},
            3,
        )

    def test_all_stuck_runs_are_resumed_but_none_past_an_unknown_outcome(
        self, team, user, admin, bank
    ):
        bank.arm("1", "timeout")
        user.chat().say([["pay", {"order": "1"}]])
        for _ in range(3):
            user.chat().send("Hello")
        with team.scope():
            oversight.hold_restored()
        page = admin.browser.get("/runs/?tab=stuck")
        assert "Resume all 3" in page.text
        admin.browser.post("/runs/control/", {"do": "resume", "before": page.context["now"]})
        team.work()
        assert Counter(run["status"] for run in user.all("runs/")) == {
            "completed": 3,
            "needs_attention": 1,
        }

    def test_the_ticked_runs_are_cancelled(self, user, admin):
        runs = [user.chat().say([["refund", {"order": "1"}]]) for _ in range(3)]
        admin.confirm("/runs/control/", do="cancel", run=[r["id"] for r in runs[:2]])
        assert [request["run"] for request in user.pending()] == [runs[2]["id"]]
