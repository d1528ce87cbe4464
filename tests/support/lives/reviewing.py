"""The state machine's rules for deciding requests, and for who may."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.support import slack
from tests.support.lives.choices import CRASH, INDEX, ORDER, PEOPLE, is_review, pick
from tests.support.lives.rights import Standing


class Reviewing:
    # What reviewers do

    def reviews(self):
        return [request for request in self.admin.pending() if is_review(request)]

    def under_review(self, index):
        """If there is none, someone asks for one, so that few steps are idle."""
        if not self.reviews():
            self.clear_the_way()
            name = "expense" if index % 4 == 3 else "wire"
            self.send(name, index % 2, by_guest=index % 3 == 1, crash_at=None)
        return pick(self.reviews(), index)

    def person(self, number):
        """The first three review wires. The owner is here to try deciding their own request."""
        return pick([*self.rights.levels, self.manager, self.helper, self.owner], number)

    @rule(index=INDEX, who=PEOPLE, crash_at=CRASH, in_slack=st.booleans())
    def vote(self, index, who, crash_at, in_slack=False):
        request = self.under_review(index)
        for person in map(self.person, who) if request else []:
            votes = self.rights.votes[request["id"]]
            may = self.rights.may_vote(person, request) and request["tool"] not in self.blocked
            if in_slack:
                self.approve_in_slack(person, request)
            else:
                answer = person.decide(request, revision=request["revision"])
                assert (answer.status_code == 200) == may, answer.content
            if may:
                votes[person] = self.rights.principal_of(person, request)
                self.tally["vote in Slack"] += in_slack
                self.tally["vote for another"] += votes[person] != person
            now = self.admin.get(f"approvals/{request['id']}/")
            is_enough = len(votes) == request["reviewers"]
            assert (now["status"] == "approved", now["votes"]) == (is_enough, len(votes))
            if is_enough:
                self.allowed[request["call"]] = request
        self.work(crash_at)

    def approve_in_slack(self, person, request):
        if person not in self.slack_users:
            self.slack_users[person] = slack.user_for(self.slack, person)
        button = {"action_id": "approve", "value": f"{request['id']}:{request['revision']}"}
        dialogue = self.slack.click(self.slack_users[person], button)
        if "submit" in dialogue:
            self.slack.submit(self.slack_users[person], dialogue)

    def half_approved(self, index, who):
        """What happens to a request is most telling once it has a vote."""
        self.vote(index, [who], crash_at=None)
        return self.under_review(index)

    @rule(index=INDEX, who=INDEX, how=st.sampled_from(["retraction", "retraction", "decision"]))
    def take_back_or_reject(self, index, who, how):
        if request := self.half_approved(index, who):
            person, body = self.person(who), {"revision": request["revision"]}
            path = f"approvals/{request['id']}/{how}/"
            if person.request("POST", path, body | {"decision": "reject"}).status_code == 200:
                self.rights.votes[request["id"]].pop(person, None)
                self.tally[how] += 1

    @rule(index=INDEX, who=INDEX, amount=st.sampled_from([10, 70, 500]))
    def edit(self, index, who, amount):
        if (request := self.half_approved(index, who)) and request["tool"] == "wire":
            body = {"arguments": request["arguments"] | {"amount": amount}}
            path, person = f"approvals/{request['id']}/", self.person(who)
            body["revision"] = request["revision"]
            if person.request("POST", f"{path}edit/", body).status_code == 200:
                assert self.rights.principal_of(person, request)
                self.rights.votes[request["id"]].clear()
                self.rights.reassigned.pop(request["id"], None)  # The policy is asked again.
                self.rights.drop_lapsed(self.admin.get(path))
                self.tally["edit"] += 1

    @rule(index=INDEX, who=st.integers(0, 3), to=INDEX, others=PEOPLE)
    def name_or_end_a_deputy(self, index, who, to, others):
        principal, deputy = self.person(who), self.person(to)
        if self.rights.deputies.pop(principal, None):
            (own,) = [d for d in principal.all("deputies/") if d["principal"] == principal.name]
            principal.request("DELETE", f"deputies/{own['id']}/")
        elif deputy != principal:
            principal.name_deputy(deputy)
            self.rights.deputies[principal] = deputy
            self.tally["deputy"] += 1
        self.vote(index, [to, who, *others], crash_at=None)

    @rule(index=INDEX, who=INDEX, to=INDEX, then_vote=st.booleans())
    def pass_on(self, index, who, to, then_vote):
        if request := self.under_review(index):
            person, stand_in = self.person(who), self.person(to)
            path, body = f"approvals/{request['id']}/handover/", {"to": stand_in.name}
            if (
                person.request("POST", path, body | {"revision": request["revision"]}).status_code
                == 200
            ):
                assert person in self.rights.entitled(request)
                passes = self.rights.passes[request["id"]]
                if passes.get(person) != stand_in:
                    passes.pop(person, None)  # The earlier of two passes counts.
                    passes[person] = stand_in
                self.tally["passed on"] += 1
            self.vote(index, [to, who] if then_vote else [], crash_at=None)

    @rule(
        who=st.integers(0, 4),
        name=st.sampled_from(["expense", "expense", "pay", "wire"]),
        orders=st.lists(ORDER, min_size=2, max_size=3),
        per_day=st.integers(1, 2),
    )
    def approve_in_advance(self, who, name, orders, per_day):
        person = self.manager if name == "expense" and who < 3 else self.person(who)
        terms = {"tool": name, "when": {"order": {"one_of": orders[:1]}}, "per_day": per_day}
        if (answer := person.request("POST", "standing-approvals/", terms)).status_code == 201:
            level = self.rights.levels.get(person, 0)
            given = Standing(person, name, orders[0], level, per_day)
            self.rights.standing[answer.json()["id"]] = given
            self.has_standing = True
        self.clear_the_way()
        for order in orders:
            self.send(name, order, by_guest=False, crash_at=None)

    @precondition(lambda self: self.rights.standing)
    @rule(index=INDEX, how=st.sampled_from(["revoke", "object"]))
    def end_a_standing_approval(self, index, how):
        key = pick([*self.rights.standing], index)
        uses = self.admin.all(f"approvals/?standing_approval={key}")
        if how == "object" and uses:
            path = f"approvals/{uses[0]['id']}/spot-check/"
            self.admin.post(path, verdict="objected", comment="No")
        else:
            assert self.admin.request("DELETE", f"standing-approvals/{key}/").status_code == 204
        ended = self.rights.standing.pop(key)
        self.tally["ended standing approval"] += 1
        self.send(ended.tool, ended.order, by_guest=False, crash_at=None)

    def note_uses_of_standing_approvals(self):
        for request in self.admin.all("approvals/") if self.has_standing else []:
            if request["standing_approval"] and request["id"] not in self.used:
                self.rights.use_standing(request)
                self.used.add(request["id"])
                self.allowed[request["call"]] = request
                self.tally["use of a standing approval"] += 1

    # What admins do

    @rule(index=INDEX, who=INDEX, to=st.lists(st.integers(0, 4), min_size=1, unique=True))
    def reassign(self, index, who, to):
        if request := self.half_approved(index, who):
            named, path = {*map(self.person, to)}, f"approvals/{request['id']}/reassignment/"
            body = {"to": [person.name for person in named], "comment": "Away"}
            answer = self.admin.request("POST", path, body | {"revision": request["revision"]})
            assert (answer.status_code == 200) == (len(named) >= request["reviewers"])
            if answer.status_code == 200:
                self.rights.reassigned[request["id"]] = named
                self.rights.votes[request["id"]].clear()
                self.rights.drop_lapsed(request)
                self.tally["reassigned"] += 1

    @rule(index=INDEX, who=INDEX, level=st.sampled_from([0, 2, 1, 2]))
    def grant_or_demote(self, index, who, level):
        self.half_approved(index, who)
        reviewer = pick(list(self.rights.levels), who)
        self.team.grant(reviewer.member, "wires", level)
        self.rights.set_level(reviewer, level)
        self.tally["grant"] += 1
        for request in self.reviews():
            self.tally["lapsed vote"] += self.rights.drop_lapsed(request)
            assert request["votes"] == len(self.rights.votes[request["id"]])
