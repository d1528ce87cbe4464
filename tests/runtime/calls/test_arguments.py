"""Arguments and typed results in the forms in which models and code give them."""

from datetime import date, timedelta

import pytest
from pydantic import BaseModel, ConfigDict, Field

from agentstate import Agent, ToolContext, tool
from tests.support.agents import follow_script, note
from tests.support.provider import Says


@pytest.fixture
def using(user, load):
    return lambda *tools, **more: user.chat(
        load(Agent("using", step=follow_script, tools=tools)), **more
    )


def test_a_strict_model_takes_the_json_that_its_schema_describes(using):
    class Stay(BaseModel):
        model_config = ConfigDict(strict=True)
        arrival: date
        nights: int = 1

    def book(stay: Stay) -> str:
        return f"{stay.arrival:%d %B}"

    stays = [{"arrival": "2027-03-04"}, {"arrival": "2027-03-04", "nights": "2"}]
    (chat := using(book)).say([["book", {"stay": stay}] for stay in stays])
    assert [result[:17] for _, result in chat.results()] == ["04 March", "Invalid arguments"]


def test_a_list_given_as_json_text_is_read_unless_text_is_wanted(using):
    def count(towns: list[str]) -> int:
        return len(towns)

    def measure(text: str) -> int:
        return len(text)

    (chat := using(count, measure)).say(
        [["count", {"towns": '["a", "b"]'}], ["measure", {"text": '["a"]'}]]
    )
    assert [result for _, result in chat.results()] == ["2", "5"]


def test_an_agents_own_type_is_taken_whatever_its_aliases(user, load):
    class Total(BaseModel):
        net_amount: int = Field(serialization_alias="netAmount")
        tax: int = Field(alias="VAT")

    agent = Agent("total", step=lambda turn: Total(net_amount=40, VAT=8), output=Total)
    assert user.chat(load(agent)).say("Go")["output"] == {"netAmount": 40, "VAT": 8}


@pytest.mark.parametrize(
    "answer",
    [
        Says(calls=[("c", "final_result", {"response": '["Oslo", "Bergen"]'})]),
        Says('Here they are:\n```json\n["Oslo", "Bergen"]\n```\nEnjoy.'),
    ],
)
def test_a_typed_list_is_found_where_models_put_it(user, load, provider, answer):
    provider.script.append(answer)
    assert user.chat(load(Agent("towns", output=list[str]))).say("Go")["output"] == [
        "Oslo",
        "Bergen",
    ]


def test_a_cached_result_is_only_for_the_same_context_and_state(using):
    @tool(effect="read", cache=timedelta(hours=1))
    def balance(ctx: ToolContext) -> str:
        return f"{ctx.context['account']}{ctx.state.get('currency', '')}"

    euros = using(balance, note, context={"account": "A"})
    euros.say([["note", {"key": "currency", "value": "€"}]])
    chats = [euros, *(euros.person.chat("using", context={"account": name}) for name in "ABA")]
    for chat in chats:
        chat.say([["balance"]])
    assert [(chat.results()[-1][1], chat.calls()[0]["cache_hit"]) for chat in chats] == [
        ("A€", False),
        ("A", False),
        ("B", False),
        ("A", True),
    ]
