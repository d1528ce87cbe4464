"""The database refuses every move of a call or a run that is not in its table.

What the tables must say is written out here, apart from them.
"""

from itertools import product

import psycopg
import pytest

from agentstate import Agent, ask_user, sleep, wait_for_event
from agentstate.runtime.models import Run
from agentstate.runtime.transitions import (
    ANY,
    CALL_TRANSITIONS,
    RUN_TRANSITIONS,
    STATUS_OF_PHASE,
    CallStatus,
    Phase,
    RunStatus,
)
from tests.support.agents import follow_script, refund, scripted


def accepts(superuser, table, pk, before, after):
    def change(columns):
        assignments = ", ".join(f"{column} = %s" for column in columns)
        superuser.execute(
            f"UPDATE {table} SET {assignments} WHERE id = %s", [*columns.values(), pk]
        )

    with superuser.transaction(force_rollback=True):
        superuser.execute("SET LOCAL session_replication_role = replica")  # No triggers.
        change(before)
        superuser.execute("SET LOCAL session_replication_role = origin")
        try:
            change(after)
        except psycopg.errors.RaiseException:
            return False
    return True


@pytest.fixture
def call_moves(chat, superuser):
    """Each (from, to, effect) that the database accepts."""
    chat.say([["look", {"order": "1"}]])
    call = chat.calls()[0]["id"]
    return {
        (old, new, effect)
        for old, new, effect in product(CallStatus.values, CallStatus.values, ANY)
        if accepts(
            superuser, "runtime_toolcall", call, {"status": old, "effect": effect}, {"status": new}
        )
    }


@pytest.fixture
def run_moves(chat, superuser):
    """Each (from, to) that the database accepts."""
    run = chat.say("Hi")["id"]
    return {
        (old.value, new.value)
        for old, new in product(Phase, Phase)
        if accepts(
            superuser,
            "runtime_run",
            run,
            {"phase": old.value},
            {"phase": new.value, "status": STATUS_OF_PHASE.get(new, RunStatus.RUNNING).value},
        )
    }


def test_a_calls_moves_keep_the_promises(call_moves):
    listed = {(*move, kind) for move, kinds in CALL_TRANSITIONS.items() for kind in kinds}
    # These calls' failures are sure ones. For the others, see tests/runtime/undo.
    assert call_moves == {move for move in listed if move[0] != "failed"}
    # A result is final.
    assert {old for old, _, _ in call_moves} == {"pending", "started", "unknown"}
    # A `once` call starts only from the gates, and succeeds only after it has started.
    once = {(old, new) for old, new, effect in call_moves if effect == "once"}
    assert {old for old, new in once if new == "started"} == {"pending"}
    assert {old for old, new in once if new == "succeeded"} == {"started", "unknown"}
    # What may have changed the world is never said not to have run.
    for effect in ("once", "idempotent"):
        ends = {new for old, new, kind in call_moves if old != "pending" and kind == effect}
        assert ends.isdisjoint({"cancelled", "rejected", "expired"})


def test_a_runs_moves_keep_the_promises(run_moves):
    def after(phase):
        return {new for old, new in run_moves if old == phase}

    def before(phase):
        return {old for old, new in run_moves if new == phase}

    assert run_moves == {(old, new) for new, sources in RUN_TRANSITIONS.items() for old in sources}
    assert (after("completed"), after("failed"), after("cancelled")) == (
        set(),
        {"ready"},
        {"ready"},
    )
    assert (before("behind_another"), after("behind_another")) == (set(), {"ready", "cancelled"})
    # No worker takes a run that waits for a person, or for its sub-agents.
    waits = {"awaiting_decision", "awaiting_answer", "paused", "needs_attention"}
    assert before("held_by_worker").isdisjoint({*waits, "awaiting_sub_agents"})
    assert all("cancelled" in after(phase) for phase in before("needs_attention"))


def test_a_runs_status_follows_from_its_phase(chat, superuser):
    run, held = chat.say("Hi")["id"], {"phase": "held_by_worker", "status": "running"}
    assert accepts(superuser, "runtime_run", run, held, {"phase": "paused", "status": "waiting"})
    assert not accepts(superuser, "runtime_run", run, held, {"phase": "paused"})
    assert not accepts(superuser, "runtime_run", run, held, {"status": "completed"})


@pytest.mark.parametrize(
    ("call", "phase"),
    [
        (["refund", {"order": "1"}], "awaiting_decision"),
        (["sleep", {"seconds": 600}], "sleeping"),
        (["wait_for_event", {"name": "paid", "timeout_seconds": 600}], "awaiting_event"),
        (["ask_user", {"question": "More?"}], "awaiting_answer"),
        (["scripted", {"task": '[["refund", {"order": "1"}]]'}], "awaiting_sub_agents"),
    ],
)
def test_a_waiting_run_says_what_it_waits_for(user, team, load, call, phase):
    tools = [refund, sleep, wait_for_event, ask_user, scripted]
    run = user.chat(load(Agent("lead", step=follow_script, tools=tools))).say([call])
    with team.scope():
        assert (run["status"], Run.objects.get(pk=run["id"]).phase) == ("waiting", phase)


@pytest.mark.parametrize(("effect", "status"), [("idempotent", "unknown"), ("read", "failed")])
def test_a_programs_call_that_began_and_is_then_blocked_is_not_said_not_to_have_run(
    user, admin, team, travel, effect, status
):
    def start(attempt):
        body = {"tool": "pay", "arguments": {}, "effect": effect, "attempt": attempt}
        return user.request("POST", "calls/", body, {"Idempotency-Key": "order-1"}).json()

    assert start("first")["yours"]
    travel(seconds=16)
    team.work()
    admin.browser.post(
        "/settings/rules/", {"tool": "pay", "level": 1, "reviewers": 1, "blocked": 1}
    )
    again = start("second")
    assert (again["yours"], again["status"]) == (False, status)
    assert "Not run" not in (again["result"] or "")
