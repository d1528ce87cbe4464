"""Hosted graphs with async code, a context, questions, typed results and a price."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_model_call
from langchain_core.language_models import FakeListChatModel
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Send

from agentstate import Agent, ask_user, tool
from agentstate.runtime.definitions import loading, registry
from tests.support.agents import echo, follow_script, pay
from tests.support.files import pdf
from tests.support.provider import Says


@dataclass
class Greeting:
    words: str = "Hello."


def graph_of(node, **options):
    return StateGraph(MessagesState, **options).add_node("node", node).add_edge(START, "node")


def says(text):
    return {"messages": [("assistant", str(text))]}


@pytest.fixture
def hosting(user, load):
    return lambda graph, **options: user.chat(load(Agent("hosted", graph=graph, **options)))


def test_async_middleware_and_edges_run(hosting):
    @wrap_model_call
    async def passing(request, handler):
        return await handler(request)

    async def route(state):
        return END

    routed = graph_of(lambda state: says("Hello.")).add_conditional_edges("node", route).compile()
    for graph in (
        create_agent(FakeListChatModel(responses=["Hello."]), middleware=[passing]),
        routed,
    ):
        chat = hosting(graph)
        assert [chat.say(words)["status"] for words in "ab"] == ["completed"] * 2
        assert chat.contents() == ["a", "Hello.", "b", "Hello."]


def test_an_async_node_awaits_tools_on_a_loop_that_lasts(hosting, team, reviewer):
    loops, paid = set(), []

    @tool(approval=True)
    async def refund(order: str) -> str:
        return paid.append(order) or f"Refunded {order}."

    async def node(state):
        loops.add(asyncio.get_running_loop())
        return says(await refund(state["messages"][-1].content))

    (chat := hosting(graph_of(node).compile(), tools=[refund])).say("7")
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert (chat.contents()[-1], paid, len(loops)) == ("Refunded 7.", ["7"], 1)


def test_an_async_node_calls_a_sync_tool_without_await(hosting, bank):
    async def node(state):
        return says(await echo(pay(order=state["messages"][-1].content)))

    chat = hosting(graph_of(node).compile(), tools=[pay, echo])
    assert [chat.say(order)["status"] for order in "12"] == ["completed"] * 2
    assert (chat.contents()[-1], len(bank.payments)) == ("Paid 59 for 2.", 2)


def test_the_context_is_the_graphs_runtime_context(hosting):
    def node(state, runtime: Runtime[Greeting]):
        return says(runtime.context.words)

    chat = hosting(graph_of(node, context_schema=Greeting).compile())
    chat.say("a")
    chat.say("b", context={"words": "Grüezi.", "unrelated": 1})
    assert chat.contents() == ["a", "Hello.", "b", "Grüezi."]


def test_a_summary_is_not_shown_as_the_users_words(hosting):
    writer = FakeListChatModel(responses=["They spoke of tea."])
    summarising = SummarizationMiddleware(writer, trigger=("messages", 4), keep=("messages", 1))
    chat = hosting(create_agent(FakeListChatModel(responses=["Hello."]), middleware=[summarising]))
    for words in "abc":
        chat.say(words)
    assert [message["content"] for message in chat.messages() if message["role"] == "user"] == [
        *"abc"
    ]


def test_a_graph_reads_a_pdf_asks_and_ends_in_a_value(hosting):
    def node(state):
        total = state["messages"][-1].content.rpartition(" ")[2]
        return says([int(total), int(ask_user("How many?"))])

    chat = hosting(graph_of(node).compile(), tools=[ask_user], output=list[int])
    file = chat.upload("bill.pdf", pdf("Total: 59"))
    assert chat.say("Read", artifacts=[file["id"]])["question"] == "How many?"
    assert chat.say("3")["output"] == [59, 3]


def test_a_graph_may_be_a_sub_agent_and_starts_afresh_each_time(user, load):
    counting = Agent("child", graph=graph_of(lambda state: says(len(state["messages"]))).compile())
    chat = user.chat(load(Agent("parent", step=follow_script, tools=[counting])))
    for _ in range(2):
        chat.say([["child", {"task": "Count"}]] * 2)
    assert chat.results() == [("succeeded", "1")] * 4


def test_a_graphs_own_model_is_charged_and_held_to_the_budget(hosting, admin, provider):
    provider.script += [Says("Hi", tokens=(1_000_000, 0))]
    admin.put("organisation/budget/", monthly_budget=1)
    chat = hosting(create_agent(ChatOpenAI(model="gpt-4o", stream_usage=True)))
    assert chat.say("a")["cost"] == 2.5
    assert ("monthly budget" in chat.say("b")["detail"], len(provider.requests)) == (True, 1)


def test_async_tools_can_be_gathered(hosting):
    async def node(state):
        return says(" ".join(await asyncio.gather(echo("A"), echo("B"))))

    (chat := hosting(graph_of(node).compile(), tools=[echo])).say("Go")
    assert (chat.contents()[-1], len(chat.calls())) == ("A B", 2)


def test_an_async_tool_that_nothing_awaits_fails_the_run(hosting):
    run = hosting(graph_of(lambda state: says(echo("A"))).compile(), tools=[echo]).say("Go")
    assert (run["status"], "echo did not run" in run["detail"]) == ("failed", True)


def test_a_node_runs_once_whatever_its_error_says(hosting):
    ran = []

    def node(state):
        ran.append(1)
        raise TypeError("sync_customer() is missing an argument")

    assert (hosting(graph_of(node).compile()).say("Go")["status"], ran) == ("failed", [1])


def test_a_node_before_an_async_edge_runs_once(hosting):
    ran = []

    async def route(state):
        return END

    routed = graph_of(lambda state: says(ran.append(1))).add_conditional_edges("node", route)
    assert (hosting(routed.compile()).say("Go")["status"], ran) == ("completed", [1])


class Parts(MessagesState):
    parts: Annotated[list, operator.add]
    notes: dict[str, Any]


class Basket(pydantic.BaseModel):
    owner: str


def test_nodes_ask_models_in_parallel(hosting, provider):
    model, together = ChatOpenAI(model="recorded", use_responses_api=False), threading.Barrier(4)

    def read(job):
        together.wait(10)
        return {"parts": [model.invoke("Sum it up.").text for _ in range(5)]}

    builder = StateGraph(Parts).add_node(read).add_node("join", lambda s: says(len(s["parts"])))
    builder.add_conditional_edges(START, lambda state: [Send("read", {}) for _ in range(4)])
    (chat := hosting(builder.add_edge("read", "join").compile())).say("Go")
    assert chat.contents() == ["Go", "20"]


def test_objects_in_a_loosely_typed_field_come_back_as_they_were(hosting):
    def shop(state):
        if "notes" in state:
            return says(f"{state['notes']['basket'].owner} {state['notes']['greeting'].words}")
        return {"notes": {"basket": Basket(owner="Ida"), "greeting": Greeting()}}

    chat = hosting(StateGraph(Parts).add_node(shop).add_edge(START, "shop").compile())
    chat.say("One"), chat.say("Two")
    assert chat.contents()[-1] == "Ida Hello."


@pytest.mark.parametrize(("options", "status"), [({}, "completed"), ({"max_steps": 50}, "failed")])
def test_a_graphs_own_recursion_limit_holds_unless_the_agent_has_one(hosting, options, status):
    builder = StateGraph(Parts).add_node("add", lambda state: {"parts": [1]}).add_edge(START, "add")
    builder.add_conditional_edges("add", lambda state: END if len(state["parts"]) == 120 else "add")
    chat = hosting(builder.compile().with_config(recursion_limit=500), **options)
    assert chat.say("Go")["status"] == status


def test_a_graph_in_an_agent_may_call_the_tools_of_its_file(tmp_path, settings, monkeypatch):
    (tmp_path / "wrapped.py").write_text(
        "from agentstate import Agent, Documents\n"
        "from tests.support.graphs import paying, pay\n"
        "policies = Documents('policies')\n"
        "wrapped = Agent('wrapped', graph=paying)"
    )
    settings(AGENTSTATE_AGENTS=[str(tmp_path / "wrapped.py")])
    monkeypatch.setattr(registry, "_toolboxes", [])
    tools = loading.load_all()[0]["wrapped"].tools
    assert [*tools] == ["pay", "search_policies", "read_policies"]
