"""A rehearsed turn sees what the recorded one saw, and changes nothing."""

import pytest
from pydantic import BaseModel

from agentstate import Agent, Call, Sensitive, tool
from agentstate.core.refusals import Invalid
from agentstate.demo.models import Order
from agentstate.memory import vectors
from tests.support import agents, every_kind
from tests.support.agents import follow_script, forgetful, modelled, scripted
from tests.support.provider import Says, notes_in
from tests.support.rehearsing import calling, candidate, rate, rehearse, set_other_tests_runs_aside
from tests.support.schema import tables
from tests.support.traces import traces

IBAN, OTHER_IBAN = "CH9300762011623852957", "DE89370400440532013000"
ITS_OWN = {
    "runtime_rehearsal",
    "runtime_rehearsedchat",
    "runtime_rehearsedturn",
}  # Its job has gone.
THE_RECORD = {"audit_event", "audit_content", "audit_searchentry", "audit_unsealed"}


@pytest.fixture
def changed_by(team, superuser):
    def rows():
        query = "SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM {} t"
        return {
            name: superuser.execute(query.format(name)).fetchone() for name in tables(superuser)
        }

    def changed_by(action):
        set_other_tests_runs_aside(team)
        before = rows()
        action()
        return {name for name, digest in rows().items() if digest != before[name]} - THE_RECORD

    return changed_by


def test_no_tool_runs_and_nothing_is_filed_remembered_or_added(
    team, chat, reviewer, bank, changed_by
):
    def policy(ctx):
        ctx.memory.remember("From a policy")
        return True

    def step(turn):
        turn.write("Streamed")
        turn.memory.remember("From a step", key="k")
        turn.memory.prefer("Colour", "red")
        assert (turn.memory.get("k"), turn.memory.preference("colour")) == ("From a step", "red")
        turn.memory.forget("home")
        turn.memory.recall("home"), turn.recalled
        with turn.database():
            Order.objects.create(organisation=team.organisation, owner=chat.person.member, total=1)
        return follow_script(turn)

    chat.person.post("memories/", text="I live in Bern", key="home")
    calls = [
        [name, {"order": "1"}] for name in ("look", "pay", "pay_by_key", "add_order", "refund")
    ]
    chat.say([*calls, ["remember", {"text": "I like tea"}]])
    reviewer.decide(reviewer.pending()[0])
    team.work()
    chat.say([["close_account"]])
    payments, found = bank.payments, []
    bank.arm("1", "timeout")  # Any of those tools would spring it.

    agent = candidate(step, tool(approval=policy)(agents.refund.function))
    assert changed_by(lambda: found.append(rehearse(team, agent))) == ITS_OWN
    assert (found[0].kinds, bank.payments) == ([[], []], payments)
    assert (bank.folder / "fault-1").exists()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_cannot_call_a_tool_itself(team, chat, is_async):
    ran = []
    wire = tool(name="wire")(lambda: ran.append("It ran."))

    async def step(turn):
        return wire()

    chat.say("Hi")
    (failure,) = rehearse(team, candidate(step if is_async else lambda turn: wire())).findings
    assert (ran, "Its own code called the tool wire" in failure.note) == ([], True)


def test_a_hosted_graph_is_refused_by_name_even_as_a_sub_agent(team, chat):
    graph = next(agent for agent in every_kind.AGENTS if agent.graph)
    chat.say("Hi")
    for agent in (graph, Agent("caller", step=follow_script, tools=[graph])):
        with pytest.raises(Invalid, match=rf"^{graph.name}\b.* is a hosted graph"):
            rehearse(team, agent)


def test_the_model_is_sent_what_it_was_sent_then(team, user, provider, changed_by):
    user.post("memories/", text="I live in Bern", key="home")
    user.put("preferences/language/", value="German")
    vectors.fill()
    replies = [
        Says(calls=[("a", "note", {"key": "plan", "value": ["Look"]})]),
        Says(calls=[("b", "recall", {"query": "Bern"}), ("c", "look", {"order": "1"})]),
        Says("One"),
        Says("Two"),
    ]
    provider.script += replies
    (chat := user.chat("modelled")).say("Where do I live?"), chat.say("Sure?")
    then = list(provider.requests)
    user.post("memories/", text="I live in Zurich", key="home")
    user.put("preferences/language/", value="French")
    chat.share(team.add("user"), "read")

    provider.requests.clear()
    provider.script += replies
    assert changed_by(lambda: rehearse(team, modelled)) == ITS_OWN | {"runtime_spending"}
    assert provider.requests == then
    assert all(word in notes_in(then[-1]) for word in ("Bern", "German", "Look"))


def test_a_forgotten_or_paused_memory_is_not_brought_back(team, user, provider):
    memory = user.post("memories/", text="I live in Bern")
    user.put("preferences/language/", value="German")
    user.chat("modelled").say("Hi")
    user.request("DELETE", f"memories/{memory['id']}/")
    rehearse(team, modelled)
    assert [word in notes_in(provider.requests[-1]) for word in ("Bern", "German")] == [False, True]
    user.submit("/memory/pause/", paused="1")
    rehearse(team, modelled)
    assert notes_in(provider.requests[-1]) == ""


def test_a_step_sees_nothing_that_happened_later(team, user, reviewer, load):
    def step(turn):
        asked = turn.record.approval("refund")
        done = turn.record.recent_call("refund", {"order": "1"})
        known = [turn.memory.get("k"), turn.memory.preference("p"), turn.record.tools()]
        about = [asked and asked.approved, bool(done), len(turn.effects), known]
        seen.append([turn.user, turn.context, dict(turn.state), *about])
        turn.state["steps"] = turn.state.get("steps", 0) + 1
        return follow_script(turn)

    seen, chat = [], user.chat(load(agent := candidate(step)), context={"a": 1})
    chat.say("Hello", context={"b": 2})
    chat.say([["refund", {"order": "1"}], ["note", {"key": "noted", "value": True}]])
    reviewer.decide(reviewer.pending()[0])
    team.work()
    chat.say([["remember", {"key": "k", "text": "Tea"}]])
    user.put("preferences/p/", value=1)
    chat.at(chat.messages()[1], "regenerate")
    chat.say([["pay", {"order": "2"}]])
    then = list(seen)
    seen.clear()
    assert (rehearse(team, agent).totals["differing"], seen) == (0, then)


def test_the_state_is_migrated_as_it_would_be(team, chat):
    def step(turn):
        seen.append(dict(turn.state))
        return follow_script(turn)

    def renamed(state):
        return {f"new_{key}": value for key, value in state.items()}

    seen = []
    chat.say([["note", {"key": "a", "value": 1}]]), chat.say([["note", {"key": "b", "value": 2}]])
    assert rehearse(team, candidate(step, state_version=2, migrations={1: renamed})).kinds == [
        [],
        [],
    ]
    assert seen == [{}, {"new_a": 1}, {"new_a": 1}, {"new_a": 1, "new_b": 2}]
    assert "has no migration from version 1" in str(
        rehearse(team, candidate(state_version=2)).findings
    )


def test_a_summary_that_the_candidate_needs_is_not_kept(team, user, provider, changed_by):
    chat = user.chat("modelled")
    for number in range(3):
        chat.say(f"{number} {'word ' * 400}")
    provider.requests.clear()
    small = Agent("modelled", context_tokens=forgetful.context_tokens, memory_tokens=0)
    assert changed_by(lambda: rehearse(team, small)) == ITS_OWN | {"runtime_spending"}
    assert "[A summary of the earlier conversation]" in str(provider.requests[-1])


def test_a_typed_result_is_compared_as_an_answer(team, user, load):
    class Verdict(BaseModel):
        ok: bool

    def judging(ok):
        return Agent("judge", step=lambda turn: Verdict(ok=ok), output=Verdict)

    user.chat(load(judging(True))).say("Well?")
    assert rehearse(team, judging(True)).kinds + rehearse(team, judging(False)).kinds == [
        [],
        ["answer"],
    ]


@tool
def transfer(iban: Sensitive[str]) -> str:
    return f"Sent to {iban}."


def test_sensitive_values_are_compared_but_never_kept(
    team, chat, load, superuser, installed, changed_by
):
    load(agent := candidate(follow_script, transfer))
    chat.say([["transfer", {"iban": IBAN}]])
    assert rehearse(team, agent).kinds == [[]]
    other, found = candidate(calling(Call("transfer", {"iban": OTHER_IBAN})), transfer), []
    assert changed_by(lambda: found.append(rehearse(team, other))) == ITS_OWN
    (changed,) = found[0].findings
    assert (changed.kind, changed.recorded == changed.candidate) == ("changed", False)
    assert [
        traces(superuser, installed, number).count("runtime_rehearsedturn")
        for number in (IBAN, OTHER_IBAN)
    ] == [0, 0]


def test_a_value_that_is_marked_later_leaves_reports_and_comments(
    team, chat, load, superuser, installed
):
    iban = f"CH{team.organisation.pk:019}"
    load(candidate(follow_script, transfer))
    chat.say(f"Mine is {iban}")
    rate(chat, comment=f"It repeated {iban}")
    rehearse(team, candidate(lambda turn: f"So {iban}"))
    assert {"runtime_rehearsedturn", "conversations_feedback"} <= {
        *traces(superuser, installed, iban)
    }
    chat.say([["transfer", {"iban": iban}]])
    assert traces(superuser, installed, iban) == []


def test_a_secret_in_a_failure_is_redacted(team, user, chat):
    user.submit("/secrets/", name="bank", value="t0ps3cret-value")
    chat.say("Hi")
    (failure,) = rehearse(team, candidate(lambda turn: {}["t0ps3cret-value"])).findings
    assert failure.note == "The agent failed: KeyError: '[secret bank]'"


def test_in_a_chat_of_its_own_another_agents_turns_are_left_out(team, user):
    (chat := user.chat("reciter")).say("One")
    chat.say("Two", agent="scripted")
    assert rehearse(team, scripted).kinds == [[]]
