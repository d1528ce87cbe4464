import pytest

from agentstate import Agent
from agentstate.demo import loans, support
from agentstate.demo.models import Loan, Refund
from runtime import registry


@pytest.fixture(autouse=True)
def on_rules(monkeypatch):
    monkeypatch.setattr("agentstate.demo.rules.PACE", 0)
    for module, agent in [(support, support.support), (loans, loans.loans)]:
        ruled = Agent(agent.name, tools=agent.tools.values(), step=module.follow_rules)
        monkeypatch.setitem(registry.agents(), agent.name, ruled)


def test_an_order_is_refunded_only_once_even_from_another_chat(user, reviewer, team):
    chats = [user.chat("support") for _ in range(3)]
    for chat in chats[:2]:
        chat.say("Refund order 1017")
    for request in reviewer.pending():
        reviewer.decide(request)
    team.work()
    chats[2].say("I want my money back for 1017")
    assert "Only $0.00 of order 1017 is left" in chats[1].contents()[-1]
    assert "already been paid" in chats[2].contents()[-1]
    with team.scope():
        assert [str(refund.amount) for refund in Refund.objects.all()] == ["34.50"]


@pytest.mark.parametrize(
    ("asked", "levels", "told"),
    [
        ("I'd like to borrow $5,000", [1], "$5,000.00 over 36 months has been paid out"),
        ("Can I borrow 40k over 5 years?", [3, 3], "$40,000.00 over 60 months has been paid out"),
        ("$900,000 for 12 months", [], "the checks did not pass"),
        ("$5,000 for 1 month", [], "months: Input should be greater than or equal to 6"),
    ],
)
def test_a_small_loan_needs_one_reviewer_and_a_large_one_two_seniors(
    user, team, asked, levels, told
):
    chat = user.chat("loans")
    chat.say(asked)
    for level in levels:
        (request,) = user.pending()
        assert (request["level"], request["reviewers"]) == (level, len(levels))
        team.reviewer_of("loans", level).decide(request)
        team.work()
    assert told in chat.contents()[-1]
    with team.scope():
        assert Loan.objects.count() == bool(levels)
