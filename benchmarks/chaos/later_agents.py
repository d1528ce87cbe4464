"""What release 0.1 lacks: sub-agents, questions and schedules. And a hosted graph."""

import json
from contextlib import suppress

from langgraph.graph import START, MessagesState, StateGraph

from agentstate import Agent, Call, CallFailed, ask_user
from benchmarks.chaos.agents import TOOLS, charge, shop, step  # noqa: F401


def _tick(turn):
    if turn.last.role == "user" or turn.last.outcome == "failed":
        return Call("charge", {"order": "tick"})
    return "Done."


def _charge(state: MessagesState):
    (((_, arguments),),) = json.loads(state["messages"][-1].content)
    while True:
        with suppress(CallFailed):
            return {"messages": [("assistant", charge(**arguments))]}


store = Agent("store", step=step, tools=[*TOOLS, ask_user, Agent("clerk", step=step, tools=TOOLS)])
clock = Agent("clock", step=_tick, tools=[charge])
graph = StateGraph(MessagesState).add_node(_charge).add_edge(START, "_charge").compile()
