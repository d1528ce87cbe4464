"""Open WebUI's export: a `history` of messages by id, under `chat` or, in older files, alone."""

import hashlib
import html
import re
from typing import Any

from agentstate.conversations.importing import openai, parts, trees
from agentstate.conversations.importing.trees import BadConversation, Node, Tree
from agentstate.conversations.messages import Message
from agentstate.core import exact

# A reply's reasoning and calls stand in its text, as HTML.
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls)"([^<>]*)>\s*(?:<summary>[^<]*</summary>)?'
    r"((?:(?!<details).)*?)</details>",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r'\b(\w+)="([^"]*)"')


def read(document: dict[str, Any]) -> Tree:
    chat = document.get("chat") or document
    history = chat.get("history") or {}
    if not (entries := history.get("messages")):
        return openai.read({"messages": []} | chat)
    # A node's `childrenIds` say which came first.
    rank = {
        key: n for entry in entries.values() for n, key in enumerate(entry.get("childrenIds") or [])
    }
    system = (chat.get("params") or {}).get("system") or chat.get("system")
    nodes = (
        [trees.node_of("", None, [Message("system", parts.text_of(system))], None)]
        if system
        else []
    )
    nodes += [_node(key, entries[key]) for key in sorted(entries, key=lambda key: rank.get(key, 0))]
    current = history["currentId"] if history.get("currentId") in entries else trees.latest(nodes)
    columns = {name: trees.parse_time(document.get(name)) for name in ("created_at", "updated_at")}
    flags = {name: document.get(name) is True for name in ("pinned", "archived")}
    # A file that was written by hand may have no id, and number its messages from 1.
    opening = hashlib.sha256(exact.dumps(next(iter(entries.values()))).encode()).hexdigest()
    return Tree(
        f"open-webui:{document.get('id') or chat.get('id') or opening}",
        document.get("title") or chat.get("title") or "",
        *trees.build_branches(nodes, current),
        columns | flags,
    )


def _node(key: str, entry: dict[str, Any]) -> Node:
    if (role := entry.get("role")) not in {"system", "user", "assistant"}:
        raise BadConversation(f"a message has the role {role!r:.40}")
    text = parts.text_of(entry.get("content")) or ""
    content = [text] if role != "assistant" else _parts(text) or [*(entry.get("output") or [])]
    content += [*parts.named(entry.get("files"), "name", "type"), _sources(entry), _error(entry)]
    messages = parts.messages_of(role, [*filter(None, content)] or None, joined_by="\n\n")
    return trees.node_of(key, entry.get("parentId") or "", messages, entry.get("timestamp"))


def _parts(text: str) -> list[Any]:
    found: list[Any] = []
    done = 0
    for details in _DETAILS.finditer(text):
        found.append(text[done : details.start()].strip())
        body, done = html.unescape(details[3]).strip(), details.end()
        if details[1] == "reasoning":
            found.append({"type": "thinking", "text": re.sub(r"(?m)^> ?", "", body)})
            continue
        call = {
            name: _unquoted(html.unescape(value)) for name, value in _ATTRIBUTE.findall(details[2])
        }
        call = {"name": "tool", "result": _unquoted(body)} | call
        found += [call | {"type": "tool_use"}, call | {"type": "tool_result"}]
    return [*filter(None, [*found, text[done:].strip()])]


def _unquoted(text: str) -> str:
    """Arguments and results are often JSON inside a JSON string."""
    return inner if isinstance(inner := exact.parsed(text), str) else text


def _sources(entry: dict[str, Any]) -> str:
    """What the reply's "[1]" and "[2]" stand for."""
    names = [
        _source_name(about, citation.get("source") or {})
        for citation in parts.first_of(entry, "sources", "citations") or []
        for about in citation.get("metadata") or [{}]
    ]
    lines = [f"{number}. {name}" for number, name in enumerate(dict.fromkeys(names), start=1)]
    return "\n".join(["Sources:", *lines]) if lines else ""


def _source_name(about: dict[str, Any], source: dict[str, Any]) -> str:
    is_page = "://" in str(about.get("source"))
    return str(about["source"] if is_page else about.get("name") or source.get("name") or "unnamed")


def _error(entry: dict[str, Any]) -> str:
    error = entry.get("error")
    return f"[Error: {parts.text_of(error.get('content'))}]" if isinstance(error, dict) else ""
