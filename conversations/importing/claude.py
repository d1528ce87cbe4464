"""Claude's data export: `chat_messages`, in which one entry holds a whole turn as blocks."""

from typing import Any

from agentstate.conversations.importing.openai import text_of
from agentstate.conversations.importing.trees import Node, Step, Tree, build_branches, parse_time
from agentstate.conversations.messages import Call, Message
from agentstate.core import exact


def read(document: dict[str, Any]) -> Tree:
    nodes: list[Node] = []
    for number, entry in enumerate(document["chat_messages"] or []):
        # Older exports have no parents: they are one line.
        parent = entry.get("parent_message_uuid", nodes[-1].id if nodes else None)
        at = parse_time(entry.get("created_at"))
        steps = [Step(message, at) for message in _messages(entry)]
        nodes.append(Node(entry.get("uuid") or str(number), parent, steps))
    branches, current = build_branches(nodes, document.get("current_leaf_message_uuid"))
    times = {name: parse_time(document.get(name)) for name in ("created_at", "updated_at")}
    return Tree(f"claude:{document['uuid']}", document.get("name") or "", branches, current, times)


def _messages(entry: dict[str, Any]) -> list[Message]:
    blocks = entry.get("content") or [{"type": "text", "text": entry.get("text")}]
    if entry["sender"] in {"human", "user"}:
        texts = [block.get("text") for block in blocks]
        for file in [*(entry.get("attachments") or []), *(entry.get("files") or [])]:
            texts += [f"[{file.get('file_name') or 'file'}]", file.get("extracted_content")]
        return [Message("user", "\n\n".join(filter(None, texts)))]

    messages: list[Message] = []
    said: list[str] = []
    thought: list[str] = []
    calls: list[Call] = []

    def end_reply() -> None:
        if said or thought or calls:
            text = "\n\n".join(said) or None
            messages.append(Message("assistant", text, tuple(calls), "\n\n".join(thought)))
            del said[:], thought[:], calls[:]

    for block in blocks:
        match block.get("type"):
            case "tool_use":
                arguments = exact.dumps(block.get("input") or {})
                calls.append(Call(str(block.get("name")), arguments, str(block.get("id") or "")))
            case "tool_result":
                end_reply()
                result, name = text_of(block.get("content")), str(block.get("name") or "")
                outcome = "failed" if block.get("is_error") else ""
                messages.append(Message("tool", result, tool=name, outcome=outcome))
            case "thinking" if block.get("thinking"):
                thought.append(block["thinking"])
            case _ if block.get("text"):
                said.append(block["text"])
    end_reply()
    return messages
