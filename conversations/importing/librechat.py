"""LibreChat's export of one chat: its messages as a flat list, or each inside its parent."""

import re
from typing import Any

from agentstate.conversations.importing import parts, trees
from agentstate.conversations.importing.trees import Tree
from agentstate.conversations.messages import Message

# Where a reply cites a search. The search's own result comes in, with its links.
_CITATION = re.compile(r"(?:\\ue20[0-4]|[\ue200-\ue204])(?:turn\d+[a-z]+\d+)?")


def flattened(document: dict[str, Any]) -> dict[str, Any]:
    """The flat form. The other nests two levels for each message, far past the usual limit."""
    flat = []
    stack = [
        (message, None)
        for message in reversed(parts.first_of(document, "messagesTree", "messages"))
    ]
    while stack:
        entry, parent = stack.pop()
        flat.append(entry | {"children": None} | ({"parentMessageId": parent} if parent else {}))
        stack += [(child, entry["messageId"]) for child in reversed(entry.get("children") or [])]
    return document | {"messages": flat, "messagesTree": None}


def read(document: dict[str, Any]) -> Tree:
    nodes = [
        trees.node_of(
            message["messageId"],
            message.get("parentMessageId"),
            _messages(message),
            message.get("createdAt"),
        )
        for message in document["messages"]
    ]
    key, title = f"librechat:{document['conversationId']}", document.get("title") or ""
    return Tree(key, title, *trees.build_branches(nodes, trees.latest(nodes)))


def _messages(entry: dict[str, Any]) -> list[Message]:
    role = "user" if entry.get("isCreatedByUser") else "assistant"
    content = [new for part in entry.get("content") or [] if part for new in _parts(part)]
    files = [
        attachment for attachment in entry.get("attachments") or [] if attachment.get("filename")
    ]
    content = content or [_CITATION.sub("", entry.get("text") or "")]
    content += parts.named([*(entry.get("files") or []), *files], "filename")
    return parts.messages_of(role, [*filter(None, content)] or None, joined_by="\n\n")


def _parts(part: dict[str, Any]) -> list[Any]:
    match part.get("type"):
        case "tool_call":  # It holds its result too.
            call = {"name": part["tool_call"].get("type")} | part["tool_call"]
            call |= call.get("function") or {}
            return [call | {"type": "tool_use"}, call | {"type": "tool_result"}]
        case "text":
            return [_CITATION.sub("", parts.text_of([part]) or "")]
        case "error" if part.get("error"):
            return [part["error"]]
    return [part]
