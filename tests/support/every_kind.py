"""An agent of each kind, for the protocols' tests."""

import asyncio
import inspect
import json
import operator
from typing import Annotated

from langchain_core.messages import AIMessage
from langgraph.config import get_config, get_stream_writer
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from agentstate import Agent, Approval, Sensitive, ask_user, sleep, tool
from tests.support import agents, graphs


@tool
def transfer(iban: Sensitive[str]) -> str:
    return "Sent."


TOOLS = [*agents.TOOLS, ask_user, sleep, transfer]
BY_NAME = {tool.name: tool for tool in TOOLS}


class State(MessagesState):
    turns: Annotated[int, operator.add]
    topic: str


def follow_script(state):
    """As the scripted agent does."""
    words = state["messages"][-1].content
    configurable = get_config()["configurable"]
    get_stream_writer()({"tone": configurable.get("tone")})
    if words == "Who am I?":
        words = configurable["external_id"]
    if not words.startswith("[["):
        return {"messages": [AIMessage(f"You said: {words}")], "turns": 1}
    for name, *arguments in json.loads(words):
        if inspect.iscoroutine(result := BY_NAME[name](**dict(*arguments))):
            asyncio.run(result)
    return {"messages": [AIMessage("Done.")], "turns": 1}


def ask_colour(state):
    return {"messages": [AIMessage(f"So it is {interrupt('Which colour?')}.")]}


def tell_context(turn):
    return json.dumps({"external_id": turn.external_id} | turn.context)


OWN = Approval(confirm=True)
function = Agent("function", step=agents.follow_script, tools=TOOLS)
model = Agent("model", tools=[tool for tool in TOOLS if tool is not transfer], memory_tokens=0)
teller = Agent("teller", tools=[transfer], memory_tokens=0)
graph = Agent("graph", graph=graphs.chain(follow_script, state=State), tools=TOOLS)
chief = Agent("chief", step=agents.follow_script, tools=[function])
colours = Agent("colours", graph=graphs.chain(ask_colour), interrupts=OWN)
reviewed = Agent("reviewed", graph=graphs.asking)
stepping = Agent("stepping", graph=graphs.stopping, interrupts=OWN)
assisting = Agent("assisting", graph=graphs.assisting, interrupts=OWN)
contextual = Agent("contextual", step=tell_context)
AGENTS = [value for value in list(vars().values()) if isinstance(value, Agent)]

REFUND = [["refund", {"order": "1042"}]]
PAY = [["pay", {"order": "1042"}]]
CLOSE = [["close_account"]]
ASK = [["ask_user", {"question": "Which size?", "choices": ["Small", "Large"]}]]
