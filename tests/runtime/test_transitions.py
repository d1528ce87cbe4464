"""One table says how a call may move, for a worker, the fast path and an outside program."""

from itertools import product

import psycopg
import pytest

from agentstate.runtime.transitions import ANY, TRANSITIONS, CallStatus


def test_the_database_allows_the_tables_moves_and_no_other(chat, superuser):
    chat.say([["look", {"order": "1"}]])
    change = "UPDATE runtime_toolcall SET status = %s, effect = %s WHERE id = %s"
    call, allowed = chat.calls()[0]["id"], {}
    for before, after, effect in product(CallStatus.values, CallStatus.values, ANY):
        with superuser.transaction(force_rollback=True):
            superuser.execute("SET LOCAL session_replication_role = replica")  # No triggers.
            superuser.execute(change, [before, effect, call])
            superuser.execute("SET LOCAL session_replication_role = origin")
            try:
                superuser.execute(change, [after, effect, call])
            except psycopg.errors.RaiseException:
                continue
            allowed.setdefault((before, after), set()).add(effect)
    assert allowed == TRANSITIONS


def test_a_once_call_that_was_cut_off_never_starts_again():
    assert "once" not in TRANSITIONS["started", "started"] | TRANSITIONS["unknown", "started"]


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
