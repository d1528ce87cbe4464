"""OpenAI's chat format: a list of messages, alone or under `messages`."""

import hashlib
from typing import Any

from agentstate.conversations.importing import trees
from agentstate.conversations.importing.trees import BadConversation, Node, Step, Tree
from agentstate.conversations.messages import Call, Message
from agentstate.core import exact

_ROLES: dict[str, Any] = {"developer": "system", "function": "tool"}


def read(document: dict[str, Any]) -> Tree:
    steps: list[Step] = []
    results: dict[int, Step] = {}
    calls: tuple[Call, ...] = ()
    for number, entry in enumerate(document["messages"], start=1):
        step = Step(_message(entry, number), trees.parse_time(entry.get("created_at")))
        if step.message.role == "tool" and len(results) < len(calls):
            # Results may come in any order, and one id may stand for two calls.
            free = [index for index in range(len(calls)) if index not in results]
            results[next((i for i in free if calls[i].id == step.message.call_id), free[0])] = step
            continue
        steps += [*_in_order(results), step]
        results, calls = {}, step.message.calls
    steps += _in_order(results)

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


def text_of(content: Any) -> str | None:
    """Content is text, or a list of parts. A part that is not text leaves a note of its kind."""
    if content is None or isinstance(content, str):
        return content
    if not isinstance(content, list):
        return exact.dumps(content)
    return "\n".join(map(_part, content))


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return text_of(part) or ""
    text = part.get("text", part.get("refusal"))
    kind = part.get("type") or part.get("content_type") or "attachment"
    if isinstance(text, str) or kind == "text":
        return text if isinstance(text, str) else ""
    return f"[{kind.removesuffix('_asset_pointer')}]"


def _in_order(results: dict[int, Step]) -> list[Step]:
    missing = Step(Message("tool", trees.NO_RESULT))
    return [results.get(index, missing) for index in range(max(results, default=-1) + 1)]


def _message(entry: dict[str, Any], number: int) -> Message:
    named = str(entry.get("role")).lower()
    role = _ROLES.get(named, named)
    if role not in {"system", "user", "assistant", "tool"}:
        raise BadConversation(f"message {number} has the role {entry.get('role')!r:.40}")
    content = text_of(entry.get("content") if entry.get("refusal") is None else entry["refusal"])
    if role == "tool":
        name, call_id = str(entry.get("name") or ""), str(entry.get("tool_call_id") or "")
        return Message(role, content, tool=name, call_id=call_id)
    author = str(entry.get("name") or "")[:150]
    if role != "assistant":
        return Message(role, content, author=author)
    legacy = [{"function": entry["function_call"]}] if entry.get("function_call") else []
    calls = tuple(map(_call, entry.get("tool_calls") or legacy))
    return Message(
        role, content, calls, text_of(entry.get("reasoning_content")) or "", author=author
    )


def _call(entry: dict[str, Any]) -> Call:
    function = entry.get("function") or entry["custom"]
    arguments = function.get("arguments", function.get("input"))
    written = arguments if isinstance(arguments, str) else exact.dumps(arguments or {})
    return Call(str(function["name"]), written, str(entry.get("id") or ""))
