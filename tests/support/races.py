"""One race of approve, reject, expire and withdraw, with two workers in it as well."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from datetime import timedelta

from agentstate.accounts import scope
from agentstate.approvals import decisions, lifecycle
from agentstate.approvals.models import ApprovalRequest
from agentstate.core import clock
from agentstate.core.refusals import Conflict
from agentstate.runtime.engine import loop

ENDINGS = ["approved", "rejected", "expired", "cancelled"]


def race(team, user, reviewer, bank, order, rng):
    """Gives the ending, having checked that there is just one and that the effect matches it."""
    chat = user.chat()
    run = chat.say([["refund", {"order": order}]])
    with team.scope():
        asked = ApprovalRequest.objects.filter(run_id=run["id"])
        asked.update(due_at=clock.after(timedelta(milliseconds=rng.uniform(0, 60))))
        request = asked.get()

    contestants = [
        (reviewer, lambda seen: decisions.approve(seen, by=reviewer.member)),
        (reviewer, lambda seen: decisions.approve(seen, by=reviewer.member)),
        (reviewer, lambda seen: decisions.reject(seen, by=reviewer.member)),
        (user, lambda seen: lifecycle.withdraw(seen, by=user.member)),
        (user, lifecycle.enforce_deadline),
    ]
    start = threading.Barrier(len(contestants))

    def compete(contestant, delay):
        person, act = contestant
        start.wait()
        time.sleep(delay)
        with suppress(Conflict), scope.of_member(person.member):
            act(copy(request))
        loop.advance(run["id"])

    with ThreadPoolExecutor(len(contestants)) as threads:
        list(threads.map(compete, contestants, [rng.uniform(0, 0.02) for _ in contestants]))
    team.work()

    with team.scope():
        (ending,) = request.activity.filter(kind__in=ENDINGS).values_list("kind", flat=True)
    assert bank.payments.count((order, "59")) == (ending == "approved")
    assert [outcome for outcome, _ in chat.results()] == [ending.replace("approved", "succeeded")]
    return ending
