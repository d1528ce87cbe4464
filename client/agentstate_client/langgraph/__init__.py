"""A LangGraph checkpointer and store that keep their data in agentstate."""

from agentstate_client.langgraph.checkpointer import Checkpointer
from agentstate_client.langgraph.store import Store

__all__ = ["Checkpointer", "Store"]
