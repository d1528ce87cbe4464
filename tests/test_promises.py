"""The design's promises, checked after every step of random lives of a chat."""

from collections import Counter
from contextlib import suppress
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from accounts import clock
from conversations import changes, cold
from runtime import evidence, leases
from runtime.models import Run
from tests.support.people import Team

ORDERS = count()
INDEX = st.integers(0, 50)


class Crash(BaseException):
    pass


def lives(bank):
    class Life(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.team = Team()
            self.user, self.admin = self.team.add("user"), self.team.add("admin")
            self.chat, self.stranger = self.user.chat(), self.team.add("user")
            self.sent, self.seen, self.approved, self.is_erased = {}, {}, set(), False
            self.began_at = len(bank.entries)

        @precondition(lambda self: not self.is_erased)
        @rule(tool=st.sampled_from(["pay", "refund", "look"]), is_repeat=st.booleans())
        def send(self, tool, is_repeat):
            order = f"{id(self)}" if is_repeat else str(next(ORDERS))
            self.sent[self.chat.send([[tool, {"order": order}]])["id"]] = order

        @rule(crash_at=st.none() | st.integers(0, 8))
        def work(self, crash_at):
            moments = count()

            def crash(**kwargs):
                if next(moments) == crash_at:
                    raise Crash

            leases.committing.connect(crash)
            with suppress(Crash):
                self.team.work()
            leases.committing.disconnect(crash)
            with self.team.scope():
                Run.objects.filter(status="running").update(due_at=clock.Now(), crashes=0)

        @precondition(lambda self: not self.is_erased)
        @rule(index=INDEX, action=st.sampled_from(["fork", "resume"]))
        def go_back(self, index, action):
            if said := self.chat.messages():
                message = said[index % len(said)]
                path = f"{self.chat.path}checkpoints/{message['checkpoint']}/resume/"
                self.chat.fork(message) if action == "fork" else self.user.post(path)

        @rule(index=INDEX, verdict=st.sampled_from(["approve", "approve", "reject"]))
        def decide(self, index, verdict):
            if pending := self.admin.pending():
                request = pending[index % len(pending)]
                assert (self.admin if request["queue"] else self.user).decide(
                    request, verdict
                ).status_code == 200
                if verdict == "approve":
                    self.approved.add((request["call"], bool(request["queue"])))

        @precondition(lambda self: self.sent and not self.is_erased)
        @rule(index=INDEX)
        def stop(self, index):
            self.user.post(f"runs/{list(self.sent)[index % len(self.sent)]}/stop/")

        @precondition(lambda self: not self.is_erased)
        @rule()
        def archive(self):
            with self.team.scope():
                if not Run.objects.filter(finished_at=None).exists():
                    cold.thaw(conversation := changes.lock(self.chat.id))
                    cold.freeze(conversation)

        @precondition(lambda self: len(self.sent) > 2 and not self.is_erased)
        @rule()
        def erase(self):
            status = self.admin.request("POST", f"members/{self.user.name}/erasure/").status_code
            self.is_erased = status == 204
            assert self.is_erased or any(
                c["status"] in {"started", "unknown"} for c in self.chat.calls()
            )

        @invariant()
        def no_effect_is_repeated_silently_or_run_unapproved(self):
            paid = bank.entries[self.began_at :]
            assert max(Counter(key for _, _, key in paid).values(), default=1) == 1
            if self.is_erased:
                return
            calls = {call["id"]: call for call in self.chat.calls()}
            assert all(
                (key, True) in self.approved for _, _, key in paid if calls[key]["tool"] == "refund"
            )
            assert all(
                calls[key]["status"] in {"succeeded", "started", "unknown"} for _, _, key in paid
            )
            # Each payment was asked for by a message of its own, or else confirmed.
            unconfirmed = Counter(
                order for order, _, key in paid if (key, False) not in self.approved
            )
            assert all(
                times <= Counter(self.sent.values())[order] for order, times in unconfirmed.items()
            )

        @precondition(lambda self: not self.is_erased)
        @invariant()
        def nothing_acknowledged_is_lost_and_nobody_else_sees_it(self):
            assert self.sent.keys() <= {run["id"] for run in self.user.all("runs/")}
            branches = [one["number"] for one in self.user.all(f"{self.chat.path}branches/")]
            now = {m["checkpoint"]: m for number in branches for m in self.chat.messages(number)}
            assert self.seen.items() <= now.items()
            self.seen = now
            assert self.stranger.all("runs/") == []

        def teardown(self):
            assert evidence.verify(self.team.organisation.pk, by=None).problem == ""

    return Life


def test_the_promises_hold_through_random_lives(bank):
    run_state_machine_as_test(
        lives(bank), settings=settings(max_examples=12, stateful_step_count=25)
    )
