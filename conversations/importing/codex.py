"""Codex's session file, a "rollout": a line about the session, then the Responses API's items."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from agentstate.conversations.importing import parts, trees
from agentstate.conversations.importing.trees import BadConversation, Node, Step, Tree
from agentstate.conversations.messages import Message

NAME = "codex_session"
# Early versions wrote each item bare, and not as a line's `payload`.
KEYS = {"type", "timestamp", "payload", "id", "role", "content", "summary"}
KEYS |= {"name", "arguments", "input", "action", "call_id", "output"}

_KINDS = ("session_meta", "response_item", "event_msg", "turn_context")
# Codex writes these as if the user had.
_ITS_OWN = (
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<turn_aborted>",
    "<skill>",
    "<subagent_notification>",
)

Line = dict[str, Any]


def is_line(line: Line) -> bool:
    is_early_header = line.keys() >= {"id", "timestamp", "instructions"} and "messages" not in line
    return is_early_header or ("payload" in line and line.get("type") in _KINDS)


def is_sound(line: Line) -> bool:
    if not isinstance(item := line.get("payload", line), dict):
        return False
    # A message under an unknown type would be lost without a word.
    is_item = "payload" not in line or line.get("type") == "response_item"
    return "role" not in item or (is_item and item.get("type") == "message")


def begins_another(line: Line, earlier: list[Line]) -> bool:
    """For files that were joined. A fork's header is followed at once by its origin's."""
    is_header = line.get("type") == "session_meta" and isinstance(line.get("payload"), dict)
    return is_header and bool(earlier[1:]) and line["payload"].get("id") != _id(earlier)


def read(document: dict[str, Any]) -> Tree:
    nodes: list[Node] = []
    path: list[Node] = []  # A node for each of the user's turns, after one for what precedes.
    for role, run in groupby(_items(document[NAME]), lambda item: item[0]):
        items = [*run]
        # The parts of one reply are one message. Each of the user's messages is its own.
        for group in [items] if role == "assistant" else [[item] for item in items]:
            _, at, first = group[0]
            if role == "rollback":
                del path[max(0, len(path) - int(first["num_turns"])) :]
                continue
            if role == "user" or not path:
                nodes.append(Node(str(len(nodes)), path[-1].id if path else None, []))
                path.append(nodes[-1])
            said = parts.messages_of(role, [item for _, _, item in group], joined_by="\n\n")
            for message in said:
                path[-1].steps.insert(
                    _place_of(message, path[-1].steps), Step(message, trees.parse_time(at))
                )
    if not nodes:
        raise BadConversation("the session has no messages")
    for node in nodes:
        node.steps = trees.results_in_order(node.steps)
    branches, current = trees.build_branches(nodes, path[-1].id if path else None)
    return Tree(f"codex:{_id(document[NAME])}", "", branches, current, notes=document["notes"])


def _place_of(message: Message, steps: list[Step]) -> int:
    """The end. But a slow call's result may come after later steps, and goes beside its call."""
    for at in reversed(range(len(steps) if message.role == "tool" else 0)):
        if any(call.id == message.call_id for call in steps[at].message.calls):
            return at + 1
    return len(steps)


def _id(lines: list[Line]) -> Any:
    return lines[0].get("payload", lines[0]).get("id") or lines[0].get("timestamp")


def _items(lines: list[Line]) -> Iterator[tuple[str, Any, Line]]:
    """Each item's role and time, and the item as `parts` reads it. Events only repeat the items."""
    for line in lines:
        item, at = line.get("payload", line), line.get("timestamp")
        kind = str(item.get("type"))
        if line.get("type") == "compacted" and item.get("message"):
            yield "system", at, {"type": "text", "text": item["message"]}
        elif kind == "thread_rolled_back":
            yield "rollback", at, item
        elif "payload" in line and line.get("type") != "response_item":
            continue
        elif kind == "message":
            yield _role_of(item), at, item
        elif kind == "reasoning":
            yield "assistant", at, item
        elif kind.endswith("_output"):
            yield "tool", at, item | {"type": "function_call_output"}
        elif kind.endswith("_call"):
            given = item.get("arguments") or item.get("action") or {"input": item.get("input")}
            name = item.get("name") or kind.removesuffix("_call")
            yield (
                "assistant",
                at,
                item | {"type": "function_call", "name": name, "arguments": given},
            )


def _role_of(message: Line) -> str:
    if message["role"] == "assistant":
        return "assistant"
    is_own = (parts.text_of(message["content"]) or "").lstrip().startswith(_ITS_OWN)
    return "user" if message["role"] == "user" and not is_own else "system"
