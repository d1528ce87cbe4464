"""Graphs for the server to host. Each compiled graph at the top level is an agent."""

import operator
import time
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.config import get_store
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

from tests.support.agents import look, pay, refund
from tests.support.bank import Bank


def chain(*nodes, state=MessagesState, **options):
    graph = StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return graph.compile(**options)


def count(state):
    time.sleep(0.05)
    return {"messages": [AIMessage(f"{len(state['messages'])} so far")]}


def pay_order(state):
    order = state["messages"][-1].content
    look(order=f"before{order}")
    return {"messages": [AIMessage(pay(order=order))]}


def refund_order(state):
    return {"messages": [AIMessage(refund(order=state["messages"][-1].content))]}


def ask(state):
    if answer := interrupt("Pay?"):
        Bank().pay("asked", answer, "")
    return {"messages": [AIMessage(f"The answer was {answer}.")]}


async def keep(state):
    store, words = get_store(), state["messages"][-1].content
    await store.aput(("notes",), words, {"text": words})
    return {"messages": [AIMessage(f"{len(await store.asearch(('notes',)))} notes")]}


def send_email(to: str) -> str:
    """Send an email."""
    Bank().pay("email", to, "")
    return f"Sent to {to}."


class Tally(TypedDict):
    messages: Annotated[list, operator.add]
    turns: Annotated[int, operator.add]


def tally(state):
    return {"messages": [("assistant", f"Turn {state['turns'] + 1}")], "turns": 1}


counting = chain(count)
paying = chain(pay_order, count)
refunding = chain(refund_order)
asking = chain(ask)
keeping = chain(keep)
tallying = chain(tally, state=Tally)
stopping = chain(count, tally, state=Tally, interrupt_before=["tally"])
looping = StateGraph(MessagesState).add_node(count).add_edge(START, "count")
looping = looping.add_conditional_edges(
    "count", lambda s: END if len(s["messages"]) > 3 else "count"
).compile()
assisting = create_agent(
    ChatOpenAI(model="recorded", use_responses_api=False, streaming=True),
    tools=[refund, pay, send_email],
    middleware=[HumanInTheLoopMiddleware({"send_email": True})],
)
