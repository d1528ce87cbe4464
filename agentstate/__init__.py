"""The names for writing agents. Everything else in this distribution is internal."""

from approvals.policy import Approval
from conversations.messages import Call, File, Message
from runtime.agents import Agent, Reply, Turn
from runtime.tools import DidNotHappen, ToolContext, tool

__all__ = [
    "Agent",
    "Approval",
    "Call",
    "DidNotHappen",
    "File",
    "Message",
    "Reply",
    "ToolContext",
    "Turn",
    "tool",
]
