"""A rehearsal as a background job."""

import threading
import uuid
from datetime import timedelta
from decimal import Decimal
from functools import partial
from unittest.mock import Mock

import pytest

from agentstate.conversations import changes, cold
from agentstate.jobs import queue
from agentstate.runtime.engine import loop
from agentstate.runtime.models import Spending
from agentstate.runtime.privacy import retention
from agentstate.runtime.rehearsal import lifecycle, work
from tests.support.agents import follow_script, modelled, scripted
from tests.support.provider import Fails, Says
from tests.support.rehearsing import candidate, rehearse, start, start_on_the_page


class Killed(BaseException):
    pass


@pytest.fixture
def three_turns(admin):
    chat = admin.chat()
    for word in ("One", "Two", "Three"):
        chat.say(word)
    return chat


@pytest.fixture
def with_a_model(admin, provider):
    chat = admin.chat("modelled")
    for word in ("One", "Two", "Three"):
        chat.say(word)
    provider.requests.clear()


def interrupted_by(action, at="Two"):
    """A candidate that does this in the middle of one turn. `asked` has the turns that it took."""

    def step(turn):
        agent.asked.append(turn.last.content)
        if turn.last.content == at:
            action()
        return follow_script(turn)

    (agent := candidate(step)).asked = []
    return agent


def die():
    raise Killed


def test_it_goes_on_after_a_kill_without_repeating_a_turn(team, three_turns, travel):
    job = start(team, dying := interrupted_by(die))
    with pytest.raises(Killed):
        job.advance(dying)
    job.advance(healthy := interrupted_by(bool))
    assert healthy.asked == []  # The lease of the dead has not run out.
    travel(seconds=7)
    assert (job.advance(healthy).rehearsal.status, healthy.asked) == ("completed", ["Two", "Three"])
    assert job.kinds == [[]] * 3


def test_a_candidate_that_kills_its_worker_is_given_up(team, three_turns, travel):
    job = start(team, dying := interrupted_by(die))
    for _ in range(work.MAX_CRASHES):
        with pytest.raises(Killed):
            job.advance(dying)
        travel(seconds=7)
    assert "died 5 times" in job.advance(dying).rehearsal.detail


def test_a_worker_that_lost_its_lease_saves_nothing(team, admin, three_turns):
    job = start(team, agent := interrupted_by(lambda: admin.submit(f"{job.path}stop/")))
    assert (job.advance(agent).rehearsal.status, len(job.turns)) == ("stopped", 1)


def test_a_fault_of_ours_fails_only_its_turn(team, three_turns, monkeypatch):
    check = Mock(side_effect=[None, RuntimeError, None])
    monkeypatch.setattr(loop.budgets, "check", check)
    assert rehearse(team, scripted).kinds == [[], ["failure"], []]


def test_it_yields_to_a_live_run_but_not_for_ever(team, user, three_turns, travel):
    job = start(team, agent := interrupted_by(lambda: user.chat().send("Live"), at="One"))
    assert (job.advance(agent).rehearsal.detail, agent.asked) == (work.YIELDING, ["One"])
    travel(seconds=2)
    assert (job.advance(agent).rehearsal.status, agent.asked) == ("queued", ["One"])
    travel(seconds=30)
    assert (job.advance(agent).rehearsal.status, agent.asked) == ("queued", ["One", "Two"])
    team.work()
    travel(seconds=2)
    assert job.advance(agent).rehearsal.status == "completed"


def test_chats_can_be_taken_side_by_side(team, user):
    for _ in range(3):
        user.chat().say("Two")
    agent = interrupted_by(partial(threading.Barrier(3).wait, timeout=10))
    assert start(team, agent).advance(agent, parallel=3).kinds == [[]] * 3


def test_it_stops_at_its_budget_and_goes_on_with_more(admin, with_a_model, provider):
    provider.script += [Says("Done.", tokens=(60, 0))] * 3
    job = start_on_the_page(admin, "modelled", token_budget=100).advance()
    assert (job.rehearsal.status, len(job.turns), len(provider.requests)) == ("stopped", 2, 2)
    assert "It has used its budget of 100 tokens." in admin.page(job.path)
    admin.submit(job.path, token_budget=1000)
    assert (job.advance().rehearsal.status, job.rehearsal.tokens) == ("completed", 180)


def test_it_counts_towards_the_months_budget(team, admin, with_a_model, provider, settings):
    settings(AGENTSTATE_MODEL="openai-chat:gpt-4o")
    admin.submit("/usage/", monthly_budget="4")
    provider.script += [Says("Done.", tokens=(1_000_000, 0))] * 3
    job = rehearse(team, modelled, token_budget=10**9)
    assert ("monthly budget" in job.rehearsal.detail, job.rehearsal.cost) == (True, Decimal(5))
    with team.scope():
        spent = Spending.objects.get(agent="(rehearsal)")
    assert (spent.owner, spent.requests, spent.cost) == (None, 2, Decimal(5))


@pytest.mark.parametrize(
    ("answers", "why"),
    [
        ([Fails(401)], "refused the API key"),
        ([Fails(404)], "refused the request"),
        ([Fails(503)] * loop.MAX_MODEL_TRIES, "answered with error 503"),
        ([Fails(429, {"Retry-After": "3600"})], "is limiting requests"),
    ],
)
def test_a_model_that_cannot_be_asked_stops_it_and_is_no_finding(
    team, with_a_model, provider, monkeypatch, answers, why
):
    monkeypatch.setattr(loop.random, "uniform", lambda *bounds: 0)
    provider.script += [Fails(500), Says("Done."), *answers]
    job = rehearse(team, modelled)
    assert (job.rehearsal.status, job.kinds, why in job.rehearsal.detail) == ("stopped", [[]], True)


def test_a_stop_does_not_wait_for_the_model(team, admin, with_a_model, provider):
    provider.script.append(Says("Slow answer", hold=(hold := threading.Event())))
    job = start(team, modelled)
    threading.Timer(0.3, lambda: lifecycle.stop(job.rehearsal, by=admin.member)).start()
    assert (job.advance(modelled).rehearsal.status, job.turns) == ("stopped", [])
    hold.set()


def test_a_cold_chat_is_rehearsed_and_stays_warm_meanwhile(team, admin, three_turns, travel):
    with team.scope():
        retention.set_policy(by=admin.member, cold_after=timedelta(days=1))
    travel(days=2)
    retention.enforce(team.organisation.pk)
    agent = interrupted_by(lambda: retention.enforce(team.organisation.pk))
    assert rehearse(team, agent).kinds == [[]] * 3
    retention.enforce(team.organisation.pk)  # To be rehearsed is no use of it.
    with team.scope():
        assert changes.lock(three_turns.id).cold_file
        cold.thaw(changes.lock(three_turns.id))


def test_it_stops_if_its_admin_or_its_agent_has_gone(team, admin, three_turns, load):
    first, second = start_on_the_page(admin), start_on_the_page(admin)
    load(candidate())
    assert first.advance().rehearsal.detail == "Version 7 of scripted is no longer loaded."
    load(scripted)
    team.add("admin").submit(f"/settings/members/{admin.member.pk}/remove/")
    assert "is no longer an admin" in second.advance().rehearsal.detail


def test_the_scheduler_wakes_one_at_a_time_and_never_the_commands(team, admin, three_turns):
    all_three = [start(team, scripted), start_on_the_page(admin), start_on_the_page(admin)]
    assert [started.rehearsal.job_id in queue.due() for started in all_three] == [
        False,
        True,
        False,
    ]


def test_one_that_has_yielded_is_not_overtaken(team, user, admin, three_turns, travel):
    first, second = start_on_the_page(admin), start_on_the_page(admin)
    user.chat().send("Live")
    assert first.advance().rehearsal.detail == work.YIELDING
    team.work()
    assert second.advance().turns == []
    travel(seconds=2)
    assert [started.advance().rehearsal.status for started in (first, second)] == ["completed"] * 2


def test_a_form_that_is_sent_twice_starts_one(admin, three_turns):
    key = uuid.uuid4()
    assert start_on_the_page(admin, key=key).id == start_on_the_page(admin, key=key).id


def test_a_report_is_kept_for_thirty_days(team, admin, three_turns, travel):
    job, statuses = rehearse(team, scripted), []
    for days in (29, 2):
        travel(days=days)
        lifecycle.remove_old()
        statuses.append(admin.browser.get(job.path).status_code)
    assert statuses == [200, 404]


def test_the_list_does_not_call_a_rehearsal_that_failed_the_same(team, chat, admin):
    chat.say("Hello")

    rehearse(team, candidate(lambda turn: 1 / 0))

    page = admin.page("/rehearsals/")
    assert ("Failed in 1 of 1 turn" in page, "Same actions" in page) == (True, False)
