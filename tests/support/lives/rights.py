"""The state machine's own account of who may decide what, and of the votes that count."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Standing:
    reviewer: object
    tool: str
    order: int
    level: int  # In `wires`, when it was given.
    left: int


class Rights:
    def __init__(self, levels, manager, admin):
        self.levels, self.manager, self.admin = levels, manager, admin
        self.deputies, self.standing = {}, {}  # By principal; by id.
        # By request: each voter's principal, each principal's stand-in, and whom an admin named.
        self.votes, self.passes, self.reassigned = defaultdict(dict), defaultdict(dict), {}

    def entitled(self, request):
        if request["id"] in self.reassigned:
            return self.reassigned[request["id"]]
        if request["tool"] == "expense":
            return {self.manager}
        if request["queue"] == "default":
            return {*self.levels, self.admin}
        return {reviewer for reviewer, level in self.levels.items() if level >= request["level"]}

    def links(self, request):
        return [*self.passes[request["id"]].items(), *self.deputies.items()]

    def principal_of(self, person, request):
        """In whose right the person may decide, which may be their own."""
        if person.name == request["requester"]:
            return None
        if person in (entitled := self.entitled(request)):
            return person
        principals = (principal for principal, deputy in self.links(request) if deputy == person)
        return next((principal for principal in principals if principal in entitled), None)

    def may_vote(self, person, request):
        if not (principal := self.principal_of(person, request)):
            return False
        acting, votes = {person, principal}, self.votes[request["id"]]
        as_one = acting.union(*(link for link in self.links(request) if acting & {*link}))
        return len(votes) < request["reviewers"] and not as_one & {*votes, *votes.values()}

    def drop_lapsed(self, request):
        """Gives the number of votes that no longer count."""
        entitled = self.entitled(request)
        votes, passes = self.votes[request["id"]], self.passes[request["id"]]
        for principal in passes.keys() - entitled:
            del passes[principal]
        lapsed = [voter for voter, principal in votes.items() if principal not in entitled]
        for voter in lapsed:
            del votes[voter]
        return len(lapsed)

    def set_level(self, reviewer, level):
        self.levels[reviewer] = level
        for key, standing in [*self.standing.items()]:
            if standing.reviewer == reviewer and level < standing.level:
                del self.standing[key]

    def use_standing(self, request):
        standing = self.standing[request["standing_approval"]]
        assert (request["tool"], request["arguments"]["order"]) == (standing.tool, standing.order)
        assert request["reviewers"] == 1
        assert standing.reviewer in self.entitled(request)
        assert standing.left > 0
        standing.left -= 1
