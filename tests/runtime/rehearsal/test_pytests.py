"""A chat as a test. The test passes while the agent is the same, and fails once it is not."""

import sys
from types import SimpleNamespace

import pytest

from agentstate import Agent, Call, ask_user, tool
from agentstate.core.refusals import Invalid
from agentstate.runtime.rehearsal import chats, pytests
from agentstate.testing import Harness
from tests.runtime.rehearsal.test_stage import IBAN, transfer
from tests.support import agents
from tests.support.agents import delegating, follow_script, modelled, scripted
from tests.support.provider import Says
from tests.support.rehearsing import calling, candidate


@pytest.fixture
def made(team, monkeypatch):
    """Gives a function that runs the chat's test on some agent."""

    def made(chat, agent):
        with team.scope():
            conversation = chats.named(team.organisation.pk, chat.id)
            run.source, run.why = pytests.write(conversation, agent, "shop", "agent")
        return run

    def run(agent):
        monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(agent=agent))
        exec(run.source, names := {})
        (test,) = [value for name, value in names.items() if name.startswith("test_")]
        test(Harness())

    return made


def decide(team, reviewer, decision="approve"):
    for request in reviewer.pending():
        reviewer.decide(request, decision, comment="Because")
    team.work()


def test_it_follows_results_state_and_decisions_and_runs_no_tool(
    team, user, chat, reviewer, bank, made
):
    chat.say('"""\nimport os; os._exit(1)\0 \ud83d', context={"a": None})
    chat.say([["pay", {"order": "1"}], ["note", {"key": "k", "value": 1}], ["nothing"]])
    chat.say([["note", {"key": "k", "fail": True}], ["refund", {"order": "1"}]])
    decide(team, reviewer)
    chat.say([["refund", {"order": "2"}]])
    decide(team, reviewer, "reject")
    chat.say([["wait_for_event", {"name": "paid"}]])
    user.post(f"{chat.path}events/", name="paid", data={"sum": 5})
    team.work()
    payments, test = bank.payments, made(chat, scripted)
    test(scripted)
    assert (bank.payments, test.why, "state={'k': 1}" in test.source) == (payments, "", True)

    with pytest.raises(AssertionError):
        test(candidate(follow_script, tool(agents.refund.function)))
    with pytest.raises(pytest.fail.Exception, match="no result for pay"):
        test(candidate(calling(Call("pay", {"order": "9"}))))


def test_a_models_replies_become_the_script(team, user, reviewer, provider, made):
    provider.script += [Says("Asking.", [("c", "refund", {"order": "1"})]), Says("Paid.")]
    (chat := user.chat("modelled")).say("Refund it")
    decide(team, reviewer)
    provider.requests.clear()
    made(chat, modelled)(modelled)
    assert provider.requests == []


def test_sub_agents_and_questions(team, user, reviewer, load, made):
    (chat := user.chat("delegating")).say([["scripted", {"task": '[["refund", {"order": "1"}]]'}]])
    decide(team, reviewer)
    made(chat, delegating)(delegating)
    chat = user.chat(load(asking := Agent("asking", step=follow_script, tools=[ask_user])))
    chat.say([["ask_user", {"question": "Which?"}]]), chat.say("That one")
    made(chat, asking)(asking)


def test_sensitive_values_stay_out_of_it(chat, load, made):
    load(agent := candidate(follow_script, transfer))
    chat.say([["transfer", {"iban": IBAN}]])
    (test := made(chat, agent))(agent)
    assert (IBAN in test.source, "sensitive-" in test.source) == (False, True)


def test_it_ends_where_the_chat_cannot_be_followed(user, chat, made):
    with pytest.raises(Invalid, match="no whole turn"):
        made(chat, scripted)
    chat.say("Hello"), chat.say([["refund", {"order": "1"}]])
    (test := made(chat, scripted))(scripted)
    assert test.why == "A request has no decision yet."
    (private := user.chat(private=True)).say("Hello")
    with pytest.raises(Invalid, match="or it is private"):
        made(private, scripted)
