"""ChatGPT's data export: a `mapping` of nodes, each with its parent."""

from typing import Any

from agentstate.conversations.importing import citations, parts, trees
from agentstate.conversations.importing.trees import BadConversation, Node, Step, Tree
from agentstate.conversations.messages import Call, Message

HIDDEN = "Context that ChatGPT hides, such as custom instructions, was left out."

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
    current = document.get("current_node")
    current = current if current in mapping else trees.latest(nodes)
    nodes.sort(key=lambda node: rank.get(node.id, 0))
    identity = document.get("conversation_id") or document.get("id") or next(iter(mapping), None)
    if not identity:
        raise BadConversation("it has no id")
    columns = {
        "created_at": trees.parse_time(document.get("create_time")),
        "updated_at": trees.parse_time(document.get("update_time")),
        "archived": document.get("is_archived") is True,
    }
    hides = any(_is_hidden_context(node.get("message")) for node in mapping.values())
    return Tree(
        f"chatgpt:{identity}",
        document.get("title") or "",
        *trees.build_branches(nodes, current),
        columns,
        notes=[HIDDEN] if hides else [],
    )


def _steps(entry: dict[str, Any] | None) -> list[Step]:
    message = entry and _message(entry)
    return [Step(message, trees.parse_time(entry.get("create_time")))] if entry and message else []


def _is_hidden_context(entry: dict[str, Any] | None) -> bool:
    content = (entry or {}).get("content") or {}
    has_words = "editable" in str(content.get("content_type")) or any(content.get("parts") or [])
    return bool(entry and has_words and _is_hidden(entry))


def _is_hidden(entry: dict[str, Any]) -> bool:
    role = (entry.get("author") or {}).get("role")
    kind = (entry.get("content") or {}).get("content_type")
    is_marked = (entry.get("metadata") or {}).get("is_visually_hidden_from_conversation")
    return role == "system" or kind in _NOT_SAID or bool(is_marked and role != "tool")


def _message(entry: dict[str, Any]) -> Message | None:
    content, author = entry.get("content") or {}, entry.get("author") or {}
    role, kind = author.get("role"), content.get("content_type")
    metadata = entry.get("metadata") or {}
    if _is_hidden(entry):
        return None
    if kind == "thoughts":
        thoughts = [thought.get("content") for thought in content.get("thoughts") or []]
        reasoning = "\n\n".join(filter(None, thoughts))
        return Message("assistant", reasoning=reasoning) if reasoning else None

    texts = (content.get(name) for name in ("parts", "text", "result", "content", "summary"))
    text = parts.text_of(next(filter(None, texts), "")) or ""
    recipient = entry.get("recipient") or "all"
    if role == "tool":
        text = "\n".join(filter(None, [text, *_pages(content, metadata)]))
        return Message("tool", text, tool=str(author.get("name") or ""))
    if role == "assistant" and recipient != "all":
        return Message("assistant", calls=(Call(str(recipient), text, str(entry.get("id") or "")),))
    if role not in {"user", "assistant"}:
        raise BadConversation(f"a message has the role {role!r:.40}")
    if kind == "code" and text:
        text = f"```\n{text}\n```"
    if role == "assistant":
        text = citations.resolved(text, metadata)
    text = "\n\n".join(filter(None, [text, *parts.named(metadata.get("attachments"), "name")]))
    return Message(role, text) if text else None


def _pages(content: dict[str, Any], metadata: dict[str, Any]) -> list[str]:
    """Links to what a search found, or to the page that a result quotes."""
    groups = metadata.get("search_result_groups") or []
    found = [content, *(page for group in groups for page in group.get("entries") or [])]
    return [parts.link(page.get("title"), page["url"]) for page in found if page.get("url")]
