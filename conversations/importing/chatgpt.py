"""ChatGPT's data export: a `mapping` of nodes, each with its parent."""

from typing import Any

from agentstate.conversations.importing import trees
from agentstate.conversations.importing.openai import text_of
from agentstate.conversations.importing.trees import BadConversation, Node, Step, Tree
from agentstate.conversations.messages import Call, Message

_NOT_SAID = {"user_editable_context", "model_editable_context", "reasoning_recap"}


def read(document: dict[str, Any]) -> Tree:
    mapping = {key: node or {} for key, node in document["mapping"].items()}
    nodes = [
        Node(key, node.get("parent"), _steps(node.get("message"))) for key, node in mapping.items()
    ]
    # A node's `children` say which came first; times are often null.
    rank = {
        child: n for node in mapping.values() for n, child in enumerate(node.get("children") or [])
    }
    latest = max(nodes, key=_time_of, default=None) if any(map(_time_of, nodes)) else None
    current = document.get("current_node")
    if current not in mapping:
        current = (latest or nodes[-1]).id if nodes else None
    nodes.sort(key=lambda node: rank.get(node.id, 0))
    identity = document.get("conversation_id") or document.get("id") or next(iter(mapping), None)
    if not identity:
        raise BadConversation("it has no id")
    columns = {
        "created_at": trees.parse_time(document.get("create_time")),
        "updated_at": trees.parse_time(document.get("update_time")),
        "archived": document.get("is_archived") is True,
    }
    return Tree(
        f"chatgpt:{identity}",
        document.get("title") or "",
        *trees.build_branches(nodes, current),
        columns,
    )


def _time_of(node: Node) -> float:
    return node.steps[0].at.timestamp() if node.steps and node.steps[0].at else 0


def _steps(entry: dict[str, Any] | None) -> list[Step]:
    message = entry and _message(entry)
    return [Step(message, trees.parse_time(entry.get("create_time")))] if entry and message else []


def _message(entry: dict[str, Any]) -> Message | None:
    content, author = entry.get("content") or {}, entry.get("author") or {}
    role, kind = author.get("role"), content.get("content_type")
    hidden = (entry.get("metadata") or {}).get("is_visually_hidden_from_conversation")
    if role == "system" or kind in _NOT_SAID or (hidden and role != "tool"):
        return None
    if kind == "thoughts":
        thoughts = [thought.get("content") for thought in content.get("thoughts") or []]
        reasoning = "\n\n".join(filter(None, thoughts))
        return Message("assistant", reasoning=reasoning) if reasoning else None

    texts = (content.get(name) for name in ("parts", "text", "result", "content", "summary"))
    text = text_of(next(filter(None, texts), "")) or ""
    recipient = entry.get("recipient") or "all"
    if role == "tool":
        return Message("tool", text, tool=str(author.get("name") or ""))
    if role == "assistant" and recipient != "all":
        return Message("assistant", calls=(Call(str(recipient), text, str(entry.get("id") or "")),))
    if role not in {"user", "assistant"}:
        raise BadConversation(f"a message has the role {role!r:.40}")
    if kind == "code" and text:
        text = f"```\n{text}\n```"
    return Message(role, text) if text else None
