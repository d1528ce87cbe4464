"""The admin's hold on runs, and the limits that keep one tenant from starving another."""

from contextlib import suppress

from accounts import members
from runtime import leases, loop, readiness, wakeups
from tests.support.people import Team


def control(admin, run, action):
    response = admin.browser.post(f"/runs/{run['id']}/control/", {"do": action})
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


def test_requests_past_the_rate_are_refused_for_that_organisation_only(team, user):
    user.key, user.browser  # noqa: B018
    with team.scope():
        members.set_limits(team.organisation, max_requests=3)
    responses = [user.request("GET", "agents/") for _ in range(8)]  # They may span two minutes.
    assert (responses[0].status_code, responses[-1].status_code) == (200, 429)
    assert 0 < int(responses[-1]["Retry-After"]) <= 60
    assert 429 in {user.browser.get("/").status_code for _ in range(4)}
    assert Team().add("user").request("GET", "agents/").status_code == 200
