"""Requests in OpenAI's shapes. What cannot be honoured is refused by its name."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.http import Http404

from agentstate.accounts.models import Member
from agentstate.api.contents import Transcript
from agentstate.api.openai import references
from agentstate.conversations.messages import Call
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid

# With these values, a parameter asks for what happens anyway.
_DEFAULTS: dict[str, list[Any]] = {
    "store": [True],
    "tools": [[]],
    "n": [1],
    "logprobs": [False],
    "top_logprobs": [0],
    "modalities": [["text"]],
    "response_format": [{"type": "text"}],
    "tool_choice": ["auto"],
    "parallel_tool_calls": [True],
    "service_tier": ["auto", "default"],
    "text": [{}, {"format": {"type": "text"}}],
    "stream_options": [{}, {"include_obfuscation": False}],
}
_KINDS = {str: "a string", bool: "a boolean", dict: "an object", list: "an array"}


def parameters(body: Any, ignored: Collection[str] = (), /, **kinds: Collection[type]) -> Json:
    if not isinstance(body, dict):
        raise Invalid("The body must be a JSON object.")
    given = {name: value for name, value in body.items() if not (value is None or name in ignored)}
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


def transcript(items: str | list[Any], field: str, member: Member) -> Transcript:
    found = Transcript(
        [{"role": "user", "content": items}] if isinstance(items, str) else items, field
    )
    for item, place in found.numbered:
        _read(item, found, place, member)
    if found.calls:
        raise Invalid(f"No output was given for the call {next(iter(found.calls))}.", field=field)
    return found


def decisions(items: str | list[Any]) -> dict[UUID, tuple[bool, str]]:
    """The confirmation answers at the end of the input: (approved, reason) by request id."""
    found = {}
    for item in reversed(items) if isinstance(items, list) else []:
        match item:
            case {
                "approval_request_id": name,
                "approve": bool(agrees),
                "type": "mcp_approval_response",
            }:
                found[id_in(name, "mcpr")] = agrees, str(item.get("reason") or "")
            case _:
                break
    return found


def _read(item: Any, into: Transcript, field: str, member: Member) -> None:
    match item:
        case {"role": "user" | "assistant" | "system" | "developer" as role, "content": content}:
            into.add(role, content, field)
        case {
            "type": "function_call",
            "call_id": str(key),
            "name": str(tool),
            "arguments": str(text),
        }:
            into.calls[key] = Call(tool, text, key)
        case {"type": "function_call_output", "call_id": str(key), "output": output} if (
            key in into.calls
        ):
            into.add_result(key, output, field)
        case {"type": "mcp_call", "id": str(key), "name": str(tool), "arguments": str(text)}:
            into.calls[key] = Call(tool, text, key)
            into.add_result(key, str(item.get("output") or ""), field)
        case {"type": "mcp_approval_request"} | {
            "type": "mcp_approval_response",
            "approve": bool(),
        }:
            pass
        case {"id": str(name)} if item.get("type") in (None, "item_reference"):
            _read(references.item(name, member), into, field, member)
        case _:
            raise Invalid(f"'{field}' must be a message, or a call with its output.", field=field)
