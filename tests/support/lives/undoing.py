"""The state machine's rules for undos: asked for, after a failure, and by the clock."""

import json
from datetime import timedelta

from django.db.models import F
from hypothesis import strategies as st
from hypothesis.stateful import rule

from agentstate.runtime.engine import undo_queue
from agentstate.runtime.models import Undo
from tests.support.lives.choices import CRASH, INDEX, ORDER, pick


class Undoing:
    """`loans` has the sender and checkpoint of each `lend` that the bank saw, by its key."""

    def begin_account_of_undos(self):
        self.loans, self.taken_back, self.let_stand = {}, set(), set()
        self.may_be_undone, self.failing = set(), set()

    def a_loan(self, index):
        """If none stands, someone asks for one, so that few steps are idle."""
        if not self.loans.keys() - self.taken_back - self.let_stand:
            self.clear_the_way()
            self.send("lend", index % 2, by_guest=index % 3 == 1, crash_at=None)
        return pick([*self.loans][::-1], index % 3)

    @rule(order=ORDER, crash_at=CRASH)
    def lend_and_fail(self, order, crash_at):
        self.clear_the_way()
        asked = {"words": self.mark(self.owner), "tool": "lend", "order": order, "fails": True}
        answer = self.act(False, f"{self.chat.path}messages/", content=json.dumps(asked))
        self.note_run(answer, by_guest=False)
        self.failing.add(self.chat.id)
        self.work(crash_at)

    @rule(
        index=INDEX,
        who=st.lists(st.sampled_from(["owner", "guest", "admin", "stranger"]), min_size=1),
        crash_at=CRASH,
    )
    def undo(self, index, who, crash_at):
        key = self.a_loan(index)
        for person in (getattr(self, name) for name in who) if key else ():
            if person.request("POST", f"calls/{key}/undo/").status_code == 202:
                assert person == self.admin or person.name == self.loans[key][0]
                assert person != self.guest or self.right == "take_part"
                self.may_be_undone.add(key)
                self.tally["undo asked for"] += 1
        self.work(crash_at)

    @rule(index=INDEX, crash_at=CRASH)
    def let_a_week_pass(self, index, crash_at):
        self.a_loan(index)
        self.expire_loans()
        self.work(crash_at)

    def expire_loans(self):
        with self.team.scope():
            owed = Undo.objects.filter(due_at__isnull=False)
            self.may_be_undone |= {str(pk) for pk in owed.values_list("pk", flat=True)}
            owed.update(due_at=F("due_at") - timedelta(days=8))
            undo_queue.look_now(self.team.organisation.pk)

    @rule(index=INDEX)
    def let_a_loan_stand(self, index):
        path = f"undos/{(key := self.a_loan(index))}/cancellation/"
        if key and self.admin.request("POST", path, {"reason": "Kept"}).status_code == 200:
            assert key not in self.taken_back
            self.let_stand.add(key)
            self.may_be_undone.discard(key)
            self.tally["undo cancelled"] += 1

    def was_rightly_undone(self, key, sender):
        assert key not in self.taken_back
        assert self.loans[key][0] == sender
        undo = self.admin.get(f"undos/{key}/")
        if key not in self.may_be_undone:
            assert self.loans[key][2] in self.failing
            self.tally["undo after a failure"] += 1
        assert undo["status"] in {"running", "waiting", "done"}
        self.taken_back.add(key)
        self.tally["undo"] += 1
        for checkpoints in self.paid.values():  # It no longer counts as done.
            checkpoints.discard(self.loans[key][1])

    def owes_an_undo(self, person):
        return any(
            undo["due_at"] or undo["status"] in {"queued", "running", "waiting"}
            for undo in self.admin.all(f"undos/?user={person.name}")
        )

    def every_loan_is_taken_back_in_the_end(self):
        for _ in range(10):
            self.settle()
            self.expire_loans()
            self.work(None)
        left = self.loans.keys() - self.let_stand - self.taken_back
        assert not left, [self.admin.request("GET", f"calls/{key}/").text for key in left]
