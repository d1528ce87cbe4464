"""A list of messages with roles: OpenAI's chat format, and Anthropic's and Gemini's like it."""

import hashlib
from dataclasses import replace
from typing import Any

from agentstate.conversations.importing import parts, trees
from agentstate.conversations.importing.trees import BadConversation, Node, Step, Tree
from agentstate.conversations.messages import Message
from agentstate.core import exact

_ROLES = {"developer": "system", "function": "tool", "human": "user", "model": "assistant"}
_CONTENT = ["refusal", "content", "parts", "text"]
_ABOUT = {"role", "name", "id", "created_at", "tool_call_id", "reasoning_content"}


def read(document: dict[str, Any]) -> Tree:
    system = parts.text_of(document.get("system"))
    steps = [Step(Message("system", system))] if system else []
    for number, entry in enumerate(document["messages"], start=1):
        at = trees.parse_time(entry.get("created_at"))
        steps += [Step(message, at) for message in _messages(entry, number)]
    steps = trees.results_in_order(steps)

    # Such files number their conversations as they like, so only the content tells them apart.
    identity = exact.dumps([document.get("id"), [step.message.stored() for step in steps]])
    key = f"openai:{hashlib.sha256(identity.encode()).hexdigest()}"
    times = {"created_at": trees.parse_time(document.get("created_at") or document.get("created"))}
    return Tree(
        key,
        document.get("title") or "",
        *trees.build_branches([Node("", None, steps)], None),
        times,
    )


def _messages(entry: dict[str, Any], number: int) -> list[Message]:
    if "role" not in entry and "type" in entry:  # A call or a result, in OpenAI's Responses API.
        return parts.messages_of("assistant", [entry])
    named = str(entry.get("role")).lower()
    role = _ROLES.get(named, named)
    if role not in {"system", "user", "assistant", "tool"}:
        raise BadConversation(f"message {number} has the role {entry.get('role')!r:.40}")
    content = next(filter(None, map(entry.get, _CONTENT)), entry.get("content"))
    legacy = [{"function": entry["function_call"]}] if entry.get("function_call") else []
    asked = entry.get("tool_calls") or legacy
    if not asked and entry.keys().isdisjoint(_CONTENT):  # Its words are under some other key.
        content = {key: value for key, value in entry.items() if key not in _ABOUT} or None

    name = str(entry.get("name") or "")
    if role == "tool" and ("tool_call_id" in entry or not isinstance(content, list)):
        call_id = str(entry.get("tool_call_id") or "")
        return [Message("tool", parts.text_of(content), tool=name, call_id=call_id)]
    found = parts.messages_of(role, content) or [Message("assistant")]
    if role == "assistant":
        calls = [
            (call.get("function") or call["custom"]) | {"id": call.get("id")} for call in asked
        ]
        thought = parts.text_of(entry.get("reasoning_content")) or found[0].reasoning
        found[0] = replace(
            found[0], calls=(*found[0].calls, *map(parts.call_of, calls)), reasoning=thought
        )
    return [
        message if message.role == "tool" else replace(message, author=name[:150])
        for message in found
    ]
