"""A graph whose model answers at once, with twenty words."""

from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph


async def reply(state: MessagesState):
    model = GenericFakeChatModel(messages=iter(["Firstword" + " more" * 19]))
    return {"messages": [await model.ainvoke(state["messages"])]}


chat = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
