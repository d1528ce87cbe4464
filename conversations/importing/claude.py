"""Claude's data export: `chat_messages`, in which one entry holds a whole turn as blocks."""

from typing import Any

from agentstate.conversations.importing import parts
from agentstate.conversations.importing.trees import Node, Tree, build_branches, node_of, parse_time
from agentstate.conversations.messages import Message


def read(document: dict[str, Any]) -> Tree:
    nodes: list[Node] = []
    for number, entry in enumerate(document["chat_messages"] or []):
        # Older exports have no parents: they are one line.
        parent = entry.get("parent_message_uuid", nodes[-1].id if nodes else None)
        key = entry.get("uuid") or str(number)
        nodes.append(node_of(key, parent, _messages(entry), entry.get("created_at")))
    branches, current = build_branches(nodes, document.get("current_leaf_message_uuid"))
    times = {name: parse_time(document.get(name)) for name in ("created_at", "updated_at")}
    return Tree(f"claude:{document['uuid']}", document.get("name") or "", branches, current, times)


def _messages(entry: dict[str, Any]) -> list[Message]:
    blocks = entry.get("content") or [{"type": "text", "text": entry.get("text")}]
    # An empty text, or a count of tokens, says nothing.
    said = [
        block
        for block in blocks
        if block.get("text") or block.get("type") not in {"text", "token_budget"}
    ]
    if entry["sender"] not in {"human", "user"}:
        return parts.messages_of("assistant", said, joined_by="\n\n") if said else []
    texts = [parts.text_of([block]) for block in said]
    for file in [*(entry.get("attachments") or []), *(entry.get("files") or [])]:
        texts += [f"[{file.get('file_name') or 'file'}]", file.get("extracted_content")]
    return [Message("user", "\n\n".join(filter(None, texts)))]
