"""The names for writing agents. With `agentstate.testing`, they are the whole Python API."""

from agentstate.approvals.policy import Approval
from agentstate.conversations.messages import Call, File, Message
from agentstate.runtime.definitions.agents import Agent, Reply, Turn
from agentstate.runtime.definitions.builtin import ask_user, record_tools, sleep, wait_for_event
from agentstate.runtime.definitions.documents import Documents
from agentstate.runtime.definitions.mcp.servers import McpServer
from agentstate.runtime.definitions.sensitive import Sensitive
from agentstate.runtime.definitions.toolboxes import Toolbox
from agentstate.runtime.definitions.tools import CallFailed, DidNotHappen, Retry, ToolContext, tool
from agentstate.runtime.triggers.reminders import set_reminder

__all__ = [
    "Agent",
    "Approval",
    "Call",
    "CallFailed",
    "DidNotHappen",
    "Documents",
    "File",
    "McpServer",
    "Message",
    "Reply",
    "Retry",
    "Sensitive",
    "ToolContext",
    "Toolbox",
    "Turn",
    "ask_user",
    "record_tools",
    "set_reminder",
    "sleep",
    "tool",
    "wait_for_event",
]
