"""A sensitive value under another name, among many others, long ago, or in a draft."""

import json

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field

from agentstate import Agent, Sensitive, tool
from agentstate.runtime.control import verification
from agentstate.runtime.reporting import live
from tests.support.agents import follow_script, refund
from tests.support.provider import Says

CARD = "4000-1111-2222-3333"


class Card(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    card_number: Sensitive[str] = Field(
        validation_alias=AliasChoices("cardNumber", "pan", AliasPath("digits", 0))
    )


@tool(effect="read")
def check(card: Card) -> bool:
    return card.card_number == CARD


@tool(effect="read")
def cards() -> list[Sensitive[str]]:
    return [CARD, *(f"5000-0000-0000-{number:04}" for number in range(250))]


@pytest.fixture
def chat(user, load):
    return user.chat(load(Agent("cards", step=follow_script, tools=[check, cards])))


@pytest.mark.parametrize(
    "card",
    [
        {"card_number": CARD},
        {"cardNumber": CARD},
        {"pan": CARD},
        {"digits": [CARD]},
        json.dumps({"pan": CARD}),
    ],
)
def test_a_field_is_masked_under_each_of_its_names(chat, admin, card):
    chat.say([["check", {"card": card}]])
    assert chat.results() == [("succeeded", "true")]
    assert CARD not in json.dumps([chat.messages(), chat.calls(), admin.all("audit/")])


def test_the_first_of_many_values_is_still_masked(chat):
    chat.say([["cards"]])
    chat.say(f"Use {CARD}")
    assert CARD not in json.dumps(chat.messages())


def test_a_value_is_masked_in_old_messages_and_on_other_branches(chat, monkeypatch):
    monkeypatch.setattr("agentstate.conversations.late_masking.LOOK_BACK", 2)
    chat.say("Hello"), chat.say(f"Mine is {CARD}")
    chat.at(chat.messages()[0], "resend", content=json.dumps([["cards"]]))
    assert CARD not in json.dumps([chat.contents(1), chat.contents(2)])


@pytest.mark.parametrize("tools", [[cards], [check]], ids=["known", "marked by this reply"])
def test_no_draft_has_one(user, load, provider, monkeypatch, tools):
    drafts, publishing = [], live._Publisher.add
    monkeypatch.setattr(
        live._Publisher,
        "add",
        lambda *args, **more: (
            drafts.append(getattr(args[2], "text", "")),
            publishing(*args, **more),
        ),
    )
    call = ("c", tools[0].name, {"card": {"pan": CARD}} if tools == [check] else {})
    provider.script += [
        Says(CARD if tools == [check] else "Looking.", calls=[call]),
        Says(f"It is {CARD}."),
    ]
    (chat := user.chat(load(Agent("teller", tools=tools)))).say("Go")
    assert (chat.contents()[-1][:13], "4000" in "".join(drafts)) == ("It is [masked", False)


def test_a_value_that_is_marked_late_leaves_earlier_requests_and_events(
    user, load, reviewer, admin
):
    chat = user.chat(load(Agent("cards", step=follow_script, tools=[refund, cards])))
    chat.say([["refund", {"order": CARD}]])
    reviewer.decide(reviewer.pending()[0], comment=f"{CARD} is hers")
    user.team.work()
    chat.say([["cards"]])
    (request,) = admin.all("approvals/")
    assert CARD not in json.dumps([admin.all("audit/"), admin.get(f"approvals/{request['id']}/")])
    copies = admin.all("audit/?action=audit.content_masked&tool=refund")
    assert any(
        copy["content"].get("result", "").startswith("Paid 59 for [masked") for copy in copies
    )
    assert not verification.verify(user.team.organisation.pk, by=None).problem
