"""The names for writing agents. With `agentstate.testing`, they are the whole Python API."""

from approvals.policy import Approval
from conversations.messages import Call, File, Message
from runtime.agents import Agent, Reply, Turn
from runtime.builtin import record_tools, sleep, wait_for_event
from runtime.mcp_tools import McpServer
from runtime.tools import CallFailed, DidNotHappen, Retry, ToolContext, tool

__all__ = [
    "Agent",
    "Approval",
    "Call",
    "CallFailed",
    "DidNotHappen",
    "File",
    "McpServer",
    "Message",
    "Reply",
    "Retry",
    "ToolContext",
    "Turn",
    "record_tools",
    "sleep",
    "tool",
    "wait_for_event",
]
