"""Requests in OpenAI's shapes. What cannot be honoured is refused by its name."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.http import Http404

from agentstate.conversations.messages import Call, Message
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid

MAX_ITEMS = 1000
# With these values, a parameter asks for what happens anyway.
_DEFAULTS: dict[str, list[Any]] = {
    "store": [True],
    "tools": [[]],
    "include": [[]],
    "tool_choice": ["auto"],
    "parallel_tool_calls": [True],
    "truncation": ["auto"],
    "service_tier": ["auto", "default"],
    "text": [{}, {"format": {"type": "text"}}],
    "stream_options": [{}, {"include_obfuscation": False}],
}
_KINDS = {str: "a string", bool: "a boolean", dict: "an object", list: "an array"}


def parameters(body: Any, **kinds: Collection[type]) -> Json:
    if not isinstance(body, dict):
        raise Invalid("The body must be a JSON object.")
    given = {name: value for name, value in body.items() if value is not None}
    for name, value in given.items():
        if name not in kinds and value not in _DEFAULTS.get(name, []):
            raise Invalid(
                f"Unsupported parameter: '{name}'. An agent decides this itself.", field=name
            )
        if name in kinds and type(value) not in kinds[name]:
            wanted = " or ".join(_KINDS[kind] for kind in kinds[name])
            raise Invalid(f"'{name}' must be {wanted}.", field=name)
    pairs = given.get("metadata", {}).items()
    if len(pairs) > 16 or any(type(v) is not str or len(k) > 64 or len(v) > 512 for k, v in pairs):
        raise Invalid("'metadata' is up to 16 strings of up to 512 characters.", field="metadata")
    return {name: value for name, value in given.items() if name in kinds}


def id_in(name: Any, prefix: str) -> UUID:
    with suppress(ValueError):
        if isinstance(name, str) and name.startswith(f"{prefix}_"):
            return UUID(name.removeprefix(f"{prefix}_"))
    raise Http404(f"No item with the id '{name}' was found.")


def messages(items: str | list[Any], field: str) -> list[Message]:
    if isinstance(items, str):
        return [Message("user", items)]
    if len(items) > MAX_ITEMS:
        raise Invalid(f"'{field}' has at most {MAX_ITEMS:,} items.", field=field)
    found: list[Message] = []
    calls: dict[str, Call] = {}
    for index, item in enumerate(items):
        found += _read(item, calls, f"{field}[{index}]")
    if calls:
        raise Invalid(f"No output was given for the call {next(iter(calls))}.", field=field)
    return found


def _read(item: Any, calls: dict[str, Call], field: str) -> Iterator[Message]:
    match item:
        case {"role": "user" | "assistant" | "system" | "developer" as role, "content": content}:
            yield Message("system" if role == "developer" else role, _text(content, field))
        case {
            "type": "function_call",
            "call_id": str(key),
            "name": str(tool),
            "arguments": str(text),
        }:
            calls[key] = Call(tool, text, key)
        case {"type": "function_call_output", "call_id": str(key), "output": output} if (
            key in calls
        ):
            yield from _exchange(calls.pop(key), _text(output, field))
        case {"type": "mcp_call", "id": str(key), "name": str(tool), "arguments": str(text)}:
            yield from _exchange(Call(tool, text, key), str(item.get("output") or ""))
        case _:
            raise Invalid(f"'{field}' must be a message, or a call with its output.", field=field)


def _exchange(call: Call, output: str) -> list[Message]:
    asking = Message("assistant", calls=(call,))
    return [asking, asking.result(0, "succeeded", output)]


def _text(content: Any, field: str) -> str:
    if isinstance(content, str):
        return content
    texts = []
    for part in content if isinstance(content, list) else [None]:
        match part:
            case {"type": "input_text" | "output_text", "text": str(text)}:
                texts.append(text)
            case _:
                raise Invalid(f"'{field}.content' may hold only text.", field=f"{field}.content")
    return "\n".join(texts)
