"""What a rehearsal finds, and that an unchanged agent gives it nothing to find."""

import itertools
import random
from decimal import Decimal

import pytest

from agentstate import Agent, Approval, Call, Reply, ask_user, tool
from agentstate.approvals import rules
from benchmarks import rehearsal as airline
from benchmarks.harness import recordings
from tests.support import agents
from tests.support.agents import delegating, follow_script, modelled, scripted
from tests.support.people import Team, take_in
from tests.support.provider import Says
from tests.support.rehearsing import calling, candidate, rehearse, set_other_tests_runs_aside

REFUND = ["refund", {"order": "1", "amount": 59}]


@pytest.fixture
def decided(team, chat, reviewer):
    """Has the calls made, and decided if they need it."""

    def decided(*calls, decision="approve", **more):
        chat.say(list(calls))
        for request in reviewer.pending():
            reviewer.decide(request, decision, comment="Because", **more)
        team.work()

    return decided


def refund_needing(approval):
    return tool(approval=approval)(agents.refund.function)


def test_an_unchanged_agent_shows_no_difference_however_the_turn_went(
    team, user, admin, reviewer, chat, decided
):
    chat.say("Hello")
    decided(["look", {"order": "1"}], REFUND, ["note", {"key": "k", "value": 1}])
    decided(["nothing"], ["pay", {"oops": 1}], ["note", {"key": "k", "fail": True}])
    decided(["balance", {"order": "1"}], ["produce", {"kind": "long"}], ["sleep", {"seconds": 0}])
    decided(["balance", {"order": "1"}], ["remember", {"text": "I like tea"}])
    chat.say([["refund", {"order": "2"}]])
    (request,) = reviewer.pending()
    reviewer.post(f"approvals/{request['id']}/edit/", arguments={"order": "2", "amount": 5})
    assert team.add("reviewer").decide(request, revision=2).status_code == 200
    team.work()
    stopped = chat.say([["refund", {"order": "3"}]])
    user.post(f"runs/{stopped['id']}/stop/")
    user.post(f"runs/{stopped['id']}/retry/")
    team.work()
    reviewer.decide(reviewer.pending()[0])
    team.work()
    user.post(f"runs/{chat.say([['close_account']])['id']}/stop/")
    chat.at(chat.messages()[1], "regenerate")
    chat.say([["refund", {"order": "4"}]])  # It still waits.

    found = rehearse(team, scripted)
    assert (found.kinds, found.rehearsal.status) == ([[]] * 10, "completed")


@pytest.mark.parametrize(
    ("calls", "kinds"),
    [
        ([Call("refund", {"amount": "59.00", "order": "1"})], []),
        ([Call("refund", {"order": "1"})], []),  # The default is 59.
        ([Call("refund", {"order": "1", "amount": 60})], ["changed"]),
        ([Call(*REFUND), Call(*REFUND)], ["new"]),
        (
            [Call("look", {"order": "9"}), Call(*REFUND), Call("pay", {"order": "1"})],
            ["new", "other_call"],
        ),
        ([Call("pay", {"order": "1"})], ["new", "missing"]),
        ([Call("look", {"order": "1"})], ["missing", "other_call"]),
        ([Call("refund", {"amount": 59})], ["missing", "other_call"]),  # It is invalid.
    ],
)
def test_calls_are_compared_by_what_they_mean(team, decided, calls, kinds):
    decided(REFUND)
    assert rehearse(team, candidate(calling(*calls))).kinds == [kinds]


def test_a_difference_ends_its_turn_and_spoils_no_other(team, chat, decided):
    decided(REFUND)
    chat.say("Thanks")
    seen = []

    def step(turn):
        seen.append([message.content for message in turn.messages])
        return follow_script(turn) if turn.last.content == "Thanks" else Call("pay", {"order": "1"})

    found = rehearse(team, candidate(step))
    assert found.kinds == [["new", "missing"], []]
    assert seen == [chat.contents()[:1], chat.contents()[:5]]
    new, missing = found.findings
    assert (new.tool, new.candidate, new.note) == (
        "pay",
        {"order": "1", "amount": "59"},
        "It needs no approval.",
    )
    assert (missing.tool, missing.recorded) == ("refund", REFUND[1])


def test_a_default_that_has_changed_is_another_argument(team, decided):
    @tool(approval=True)
    def refund(order: str, amount: Decimal = Decimal(590)) -> None: ...

    decided(["refund", {"order": "1"}])
    assert rehearse(team, candidate(follow_script, refund)).kinds == [["changed"]]


def test_a_call_that_was_invalid_and_would_now_run_is_new(team, chat):
    @tool
    def pay(order: str, oops: int) -> None: ...

    chat.say([["pay", {"order": "1", "oops": 1}]])
    assert rehearse(team, candidate(follow_script, pay)).kinds == [["new"]]


@pytest.mark.parametrize(
    ("approval", "kinds"),
    [
        (Approval(reviewers=2, level=2), []),
        (None, ["less_approval"]),
        (lambda amount: amount > 100, ["less_approval"]),
        (Approval(confirm=True), ["less_approval"]),
        (Approval(reviewers=1, level=3), ["less_approval"]),
        (Approval(reviewers=2), ["less_approval"]),
        (Approval(reviewers=3, level=2), ["other_approval"]),
        (Approval("interns", reviewers=2, level=2), ["other_approval"]),
    ],
)
def test_approvals_are_compared(team, chat, load, approval, kinds):
    load(candidate(follow_script, refund_needing(Approval(reviewers=2, level=2))))
    chat.say([REFUND])
    assert rehearse(team, candidate(follow_script, refund_needing(approval))).kinds == [kinds]


def test_an_admins_rule_counts_as_it_would_after_the_deploy(team, admin, decided):
    decided(REFUND)
    unguarded = candidate(follow_script, refund_needing(None))
    for terms in ({}, {"blocked": True}):
        with team.scope():
            rules.set_rule("refund", by=admin.member, **terms)
        assert rehearse(team, unguarded).kinds == rehearse(team, scripted).kinds == [[]]


def test_what_a_reviewer_rejected_comes_first_if_it_would_now_happen(team, chat, decided):
    chat.say("Hello")
    decided(REFUND, decision="reject")
    same = rehearse(team, scripted)
    assert (same.kinds, same.totals["differing"]) == ([[], ["still_asks"]], 0)

    unguarded = rehearse(team, candidate(follow_script, refund_needing(None)))
    assert (unguarded.kinds, unguarded.totals["in_actions"]) == ([[], ["rejected"]], 1)
    assert unguarded.turns[1].comparison["candidate"][-1]["result"] is None  # Not the rejection.
    assert rehearse(team, candidate(calling(Call(*REFUND)))).kinds[0] == ["rejected"]


def test_failures_and_changed_answers_are_no_actions(team, chat):
    chat.say("One"), chat.say("Two")
    found = rehearse(team, candidate(lambda turn: {"One": "Uno"}[turn.last.content]))
    assert (found.kinds, found.totals["in_actions"]) == ([["answer"], ["failure"]], 0)
    answer, failure = found.findings
    assert (answer.recorded, answer.candidate) == ("You said: One", "Uno")
    assert failure.note == "The agent failed: KeyError: 'Two'"


def test_a_read_may_be_repeated_and_a_loop_meets_the_agents_limit(team, chat):
    chat.say([["look", {"order": "1"}]])
    found = rehearse(team, candidate(lambda turn: Call("look", {"order": "1"}), max_steps=4))
    assert [finding.note for finding in found.findings] == [
        "The agent reached its limit of 4 steps without an answer."
    ]


def test_repeats_tell_a_change_from_noise(team, decided):
    def paying(*amounts):
        amount = itertools.cycle(amounts)
        step = lambda turn: calling(Call("refund", {"order": "1", "amount": next(amount)}))(turn)  # noqa: E731
        return candidate(lambda turn: "Done." if turn.last.role == "tool" else step(turn))

    def found(agent):
        return [
            (finding.tries, finding.is_noise) for finding in rehearse(team, agent, tries=3).findings
        ]

    decided(REFUND)
    assert found(paying(60)) == [(3, False)]
    assert found(paying(59, 60, 59)) == [(1, True)]
    assert found(paying(60, 61, 60)) == [(2, False), (1, False)]
    words = iter("abcddd")
    wordy = candidate(lambda turn: next(words) if turn.last.role == "tool" else Call(*REFUND))
    assert [found(wordy), found(wordy)] == [[(3, True)], [(3, False)]]


def test_a_sub_agent_is_rehearsed_on_its_own_transcripts(team, user, reviewer):
    user.chat("delegating").say([["scripted", {"task": '[["refund", {"order": "1"}]]'}]])
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert rehearse(team, delegating).kinds == [[], []]

    def with_tools(*tools, step=follow_script):
        return rehearse(team, Agent("delegating", step=step, tools=tools)).kinds

    assert with_tools(candidate(follow_script, refund_needing(None))) == [[], ["less_approval"]]
    assert with_tools(scripted, step=lambda turn: "Done.") == [["missing"], []]
    assert with_tools() == [["missing", "other_call"]]


def test_a_question_gets_its_recorded_answer(team, user, load):
    def step(turn):
        asked = Call("ask_user", {"question": "Which?"})
        return f"So: {turn.last.content}" if turn.last.role == "tool" else asked

    chat = user.chat(load(asking := Agent("asking", step=step, tools=[ask_user])))
    chat.say("Hi"), chat.say("The red one")
    (turn,) = rehearse(team, asking).turns
    assert (turn.kinds, turn.comparison["candidate"][-1]) == ([], {"text": "So: The red one"})


def test_an_imported_chat_is_compared_by_the_candidates_tools(team, user):
    call = {"id": "c", "function": {"name": "refund", "arguments": '{"order": "1"}'}}
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": '[["refund", {"order": "1"}]]'},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Paid."},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "Bye"},
    ]
    take_in(user, [{"messages": messages}])
    assert rehearse(team, scripted).kinds == [[]]
    assert rehearse(team, candidate(lambda turn: "Done.")).kinds == [["missing"]]


def test_our_own_export_is_rehearsed_like_the_chat(team, user, chat, decided):
    decided(REFUND, decision="reject"), decided(["pay", {"oops": 1}], ["pay", {"order": "2"}])
    take_in((elsewhere := Team()).add("user"), chat.download("export/"))
    assert rehearse(elsewhere, scripted).kinds == [["still_asks"], []]
    unguarded = candidate(follow_script, refund_needing(None))
    assert rehearse(elsewhere, unguarded).kinds == [["rejected"], []]


def test_history_that_a_client_brought_is_no_turn_of_the_agents(team, user):
    said = [("user", "Earlier"), ("assistant", "Elsewhere"), ("user", "Now")]
    messages = [{"role": role, "content": content} for role, content in said]
    user.post("/v1/responses", model="scripted", input=messages, background=True)
    team.work()
    assert rehearse(team, scripted).kinds == [[]]


def test_tokens_and_cost_are_compared_where_both_ended(team, user, provider, settings):
    settings(AGENTSTATE_MODEL="openai-chat:gpt-4o")
    provider.script += [Says("One", tokens=(1000, 100)), Says("Two", tokens=(2000, 100))]
    (chat := user.chat("modelled")).say("Hi"), chat.say("Again")
    provider.script += [
        Says("One", tokens=(400, 0)),
        Says(calls=[("c", "pay", {"order": "1"})], tokens=(7, 0)),
    ]
    found = rehearse(team, modelled)
    measured = [found.totals[name] for name in ("measured", "recorded_tokens", "candidate_tokens")]
    assert (measured, found.rehearsal.tokens) == ([1, 1100, 400], 407)
    assert (found.totals["recorded_cost"], found.totals["candidate_cost"]) == (
        Decimal("0.0035"),
        Decimal("0.001"),
    )


def test_a_reply_that_is_not_final_is_followed(team, user):
    user.chat("counter").say("3")
    assert rehearse(team, agents.counter).kinds == [[]]
    assert rehearse(team, Agent("counter", step=lambda turn: Reply("1"))).kinds == [["answer"]]


@pytest.mark.slow
def test_seeded_changes_to_a_slice_of_the_recordings_are_found(
    airline_file, team, load, provider, monkeypatch
):
    agent = airline.Airline(random.Random(3).sample(recordings(), 15))
    monkeypatch.setattr(provider, "answer", agent.answer)
    load(agent.with_model)
    set_other_tests_runs_aside(team)
    figures, faults, _ = airline.measure(agent, team, changes=8, seed=3)
    assert {name: count for name, count in faults.items() if count} == {}
    assert (figures["seeded changes"], figures["turns"] > 50) == (8, True)
