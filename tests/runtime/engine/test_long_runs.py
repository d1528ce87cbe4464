"""Sleep, outside events, progress, timeouts, retries and budgets."""

import asyncio
import threading
import time
from datetime import timedelta

import pytest

from agentstate import Agent, DidNotHappen, Reply, Retry, ToolContext, sleep, tool
from agentstate.core.leases import draining
from agentstate.demo.models import Order
from agentstate.runtime.engine import loop
from tests.support.agents import follow_script
from tests.support.cluster import eventually
from tests.support.provider import Says


def test_a_sleep_holds_no_worker_and_ends_on_time(team, chat, travel):
    run = chat.say([["sleep", {"seconds": 3 * 86_400}]])
    assert (run["status"], run["detail"][:14]) == ("waiting", "Sleeping until")
    travel(days=2)
    chat.person.post(f"{chat.path}events/", name="unrelated")
    team.work()
    assert chat.run(run)["status"] == "waiting"
    travel(days=1)
    team.work()
    assert (chat.run(run)["status"], chat.results()) == ("completed", [("succeeded", "Slept.")])


def test_an_event_is_kept_if_early_wakes_a_wait_and_is_taken_once(team, user, chat):
    def deliver(data, key):
        body, headers = {"name": "paid", "data": data}, {"Idempotency-Key": key}
        return user.request("POST", f"{chat.path}events/", body, headers).status_code

    assert [deliver({"n": 1}, "a"), deliver({"n": 1}, "a"), deliver({"n": 9}, "a")] == [
        202,
        202,
        409,
    ]
    run = chat.say([["wait_for_event", {"name": "paid"}]] * 2)
    assert (run["detail"], chat.results()) == (
        "Waiting for the event paid.",
        [("succeeded", '{"n":1}')],
    )
    deliver({"n": 2}, "b")
    team.work()
    assert (chat.run(run)["status"], chat.results()[1]) == ("completed", ("succeeded", '{"n":2}'))


def test_an_event_that_comes_after_the_timeout_is_not_taken(team, user, chat, travel):
    chat.say([["wait_for_event", {"name": "paid", "timeout_seconds": 60}]])
    travel(minutes=2)
    user.post(f"{chat.path}events/", name="paid")
    team.work()
    assert chat.results() == [("expired", "The event paid did not come in time.")]


@pytest.fixture
def using(user, load):
    def chat_with(*tools, **options):
        return user.chat(load(Agent("mine", step=follow_script, tools=tools, **options)))

    return chat_with


def test_a_long_tool_shows_its_progress_and_goes_on_from_it_however_often_it_dies(
    team, using, travel
):
    done, pages = [], []

    @tool(effect="idempotent")
    def copy(ctx: ToolContext) -> str:
        for batch in range(ctx.partial or 0, 9):
            done.append(batch)
            ctx.progress(batch + 1, 9, f"Batch {batch + 1}", partial=batch + 1)
            pages.append(chat.page())
            raise KeyboardInterrupt  # Nothing catches it, so the worker is as good as dead.
        return "All copied."

    run = (chat := using(copy)).send([["copy"]])
    for _ in range(9):
        with pytest.raises(KeyboardInterrupt):
            team.work()
        travel(seconds=7)
    team.work()
    assert (done, chat.run(run)["status"]) == (list(range(9)), "completed")
    assert 'max="9.0" value="3.0"></progress> <span class="hint">Batch 3' in pages[2]


def test_a_stopping_worker_hands_a_run_over_at_a_checkpoint_or_a_report(team, user, using):
    @tool(effect="read")
    def scan(ctx: ToolContext) -> int:
        if not ctx.partial:
            draining.set()
            ctx.progress(1, 2, partial="half")
        return ctx.partial

    run = (chat := using(scan)).send([["scan"]])
    try:
        loop.advance(run["id"])
        loop.advance(run["id"])
        assert (chat.run(run)["status"], chat.results()) == ("queued", [])
    finally:
        draining.clear()
    team.work()  # At once: no lease has to run out.
    assert chat.results() == [("succeeded", "half")]


class TestALateResult:
    @pytest.fixture
    def overdue(self, using):
        """A `once` call that has timed out, and a function that lets it end."""
        release, asked = threading.Event(), []

        @tool(timeout=timedelta(seconds=0.05), reconcile=lambda: asked.append(1))
        def slow(ctx: ToolContext) -> str:
            release.wait(20)
            ctx.state["paid"] = True
            return "Paid."

        def end():
            release.set()
            assert eventually(lambda: chat.calls()[0]["late_result"])["content"] == "Paid."
            chat.person.team.work()

        run = (chat := using(slow)).say([["slow"]])
        assert (run["status"], chat.calls()[0]["status"]) == ("needs_attention", "unknown")
        assert asked == []
        return chat, run, end

    def test_it_settles_the_call_and_the_run_goes_on(self, user, overdue):
        chat, run, end = overdue
        end()
        assert (chat.run(run)["status"], chat.results()) == ("completed", [("succeeded", "Paid.")])
        assert user.get(f"{chat.path}branches/1/")["state"] == {"paid": True}

    def test_it_settles_the_call_of_a_run_that_was_stopped(self, user, overdue):
        chat, run, end = overdue
        user.post(f"runs/{run['id']}/stop/")
        end()
        assert (chat.run(run)["status"], chat.calls()[0]["status"]) == ("cancelled", "succeeded")
        assert "Later succeeded" in chat.page()

    def test_it_does_not_overrule_an_admin(self, admin, overdue):
        chat, _, end = overdue
        admin.post(f"calls/{chat.calls()[0]['id']}/settlement/", happened=False, result="No.")
        end()
        assert (chat.calls()[0]["status"], chat.results()) == ("failed", [("failed", "No.")])


def test_a_read_or_transactional_tool_that_times_out_fails_and_changes_nothing(team, using):
    @tool(effect="read", timeout=timedelta(seconds=0.05))
    async def hang() -> None:
        await asyncio.sleep(60)

    @tool(effect="transactional", timeout=timedelta(seconds=0.05))
    def dawdle(ctx: ToolContext) -> None:
        owner = team.organisation.members.get(username=ctx.user)
        Order.objects.create(organisation=team.organisation, owner=owner, total=1)
        time.sleep(0.1)

    (chat := using(hang, dawdle)).say([["hang"], ["dawdle"]])
    assert [outcome for outcome, _ in chat.results()] == ["failed", "failed"]
    assert chat.results()[1][1] == "Overdue: It took over 0.05 seconds."
    with team.scope():
        assert not Order.objects.exists()


@pytest.mark.parametrize(
    ("effect", "error", "attempts"),
    [
        ("read", ValueError, 3),
        ("read", KeyError, 1),
        ("transactional", ValueError, 3),
        ("idempotent", ValueError, 3),
        ("once", ValueError, 1),
        ("once", DidNotHappen, 3),
    ],
)
def test_a_retry_policy_repeats_only_what_is_safe_and_waits_without_a_worker(
    team, using, travel, effect, error, attempts
):
    made = []

    @tool(effect=effect, retry=Retry(3, timedelta(minutes=1), on=(ValueError, DidNotHappen)))
    def flaky(ctx: ToolContext) -> None:
        made.append(ctx.attempt)
        raise error("No.")

    (chat := using(flaky)).say([["flaky"]])
    for expected in (2, 2, 3):  # After one minute, then after two more.
        assert len(made) <= expected
        travel(seconds=61)
        team.work()
        assert len(made) == min(expected, attempts)
    assert (made, chat.results()[0][0]) == (list(range(1, attempts + 1)), "failed")


def test_a_token_budget_ends_a_run_and_the_runs_page_shows_the_tokens(user, admin, load, provider):
    provider.script += [Says(calls=[("c", "nothing", {})], tokens=(400, 200))] * 3
    run = user.chat(load(Agent("thrifty", max_tokens=1000))).say("Go")
    assert (run["steps"], run["input_tokens"], run["output_tokens"]) == (2, 800, 400)
    assert run["detail"] == "The agent reached its limit of 1,000 tokens without an answer."
    assert "1,200 tokens" in admin.page("/runs/?tab=failed")


def test_a_time_budget_counts_work_and_not_waits(team, user, load, using, travel):
    chat = using(sleep, max_time=timedelta(minutes=1))
    run = chat.say([["sleep", {"seconds": 3600}]])
    travel(hours=1)
    team.work()
    assert chat.run(run)["status"] == "completed"

    def dawdle(turn):
        time.sleep(0.03)
        return Reply("Still thinking", final=False)

    slow = Agent("slow", step=dawdle, max_time=timedelta(seconds=0.1))
    assert "limit of 0.1 seconds of work" in user.chat(load(slow)).say("Go")["detail"]
