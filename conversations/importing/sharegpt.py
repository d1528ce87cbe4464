"""ShareGPT's format: `conversations`, a list of messages that each have a `from` and a `value`."""

from typing import Any

from agentstate.conversations.importing import openai
from agentstate.conversations.importing.trees import Tree
from agentstate.core import exact

_ROLES = dict.fromkeys(["gpt", "chatgpt", "bing", "bard"], "assistant")
_ROLES |= dict.fromkeys(["observation", "function_response"], "tool")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or {"from", "value"} <= value.keys())


def read(document: dict[str, Any]) -> Tree:
    return openai.read(document | {"messages": [*map(_in_chat_format, document["conversations"])]})


def _in_chat_format(entry: dict[str, Any]) -> dict[str, Any]:
    if "from" not in entry:
        return entry
    if entry["from"] != "function_call":
        return {"role": _ROLES.get(entry["from"], entry["from"]), "content": entry["value"]}
    asked = exact.loads(entry["value"])
    calls = asked if isinstance(asked, list) else [asked]
    return {"role": "assistant", "tool_calls": [{"function": call} for call in calls]}
