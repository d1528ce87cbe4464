"""Rehearsals in the test's own process, as the command and a worker would do them."""

from datetime import UTC, datetime

from django.db.models import Q

from agentstate import Agent, Reply
from agentstate.accounts import scope
from agentstate.runtime.models import Rehearsal, Run
from agentstate.runtime.rehearsal import lifecycle, work
from agentstate.runtime.rehearsal.reports import Report, findings_of
from tests.support.agents import scripted

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


class Rehearsed:
    def __init__(self, team, rehearsal_id):
        self.team, self.id = team, rehearsal_id
        self.path = f"/rehearsals/{rehearsal_id}/"

    def advance(self, agent=None, parallel=1):
        set_other_tests_runs_aside(self.team)
        work.advance(self.id, agent, parallel=parallel)
        return self

    @property
    def rehearsal(self):
        with self.team.scope():
            return Rehearsal.objects.get(pk=self.id)

    @property
    def totals(self):
        with self.team.scope():
            return Report(self.rehearsal).totals

    @property
    def turns(self):
        """In the order in which they were rehearsed."""
        with self.team.scope():
            return list(Report(self.rehearsal).turns.order_by("pk"))

    @property
    def kinds(self):
        return [turn.kinds for turn in self.turns]

    @property
    def findings(self):
        return [finding for turn in self.turns for finding in findings_of(turn)]


def start(team, agent, **terms):
    started = lifecycle.start(agent, Q(), organisation_id=team.organisation.pk, by=None, **terms)
    return Rehearsed(team, started.pk)


def rehearse(team, agent, **terms):
    """On every chat of the team's."""
    return start(team, agent, **terms).advance(agent)


def start_on_the_page(admin, candidate="scripted", chats="all", **terms):
    form = admin.browser.get("/rehearsals/new/").context["form"]
    fields = {name: form[name].value() for name in form.fields}
    fields |= {"candidate": candidate, "chats": chats} | terms
    response = admin.browser.post("/rehearsals/new/", fields)
    assert response.status_code == 302, response.context["form"].errors
    return Rehearsed(admin.team, response.url.split("/")[2])


def set_other_tests_runs_aside(team):
    """A rehearsal would yield to those that they have left due, or soon to be."""
    with scope.everywhere():
        theirs = Run.objects.exclude(organisation=team.organisation)
        theirs.filter(due_at__gt=LONG_AGO).update(due_at=LONG_AGO)


def candidate(step=scripted.step, *replacing, **options):
    """Another version of the scripted agent. Tools in `replacing` take their namesakes' places."""
    tools = scripted.tools | {agent.name: agent for agent in replacing}
    return Agent("scripted", step=step, tools=tools.values(), version="8", **options)


def calling(*calls):
    """A step that makes these calls, whatever it is told."""
    return lambda turn: "Done." if turn.last.role == "tool" else Reply(calls=calls)


def rate(chat, rating="down", **more):
    """The chat's last reply."""
    reply = [message for message in chat.messages() if message["role"] == "assistant"][-1]
    path = f"{chat.path}checkpoints/{reply['checkpoint']}/feedback/"
    return chat.person.request("PUT", path, {"rating": rating, **more})
