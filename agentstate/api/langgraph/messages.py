"""LangChain's messages, in and out."""

from typing import Any

from agentstate.api.contents import Transcript
from agentstate.conversations.models import Checkpoint
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.http import sources
from agentstate.runtime.frontends import named_chats

_ROLES = {"human": "user", "ai": "assistant", "developer": "system"}
_ROLES |= {role: role for role in ("user", "assistant", "system", "tool")}
_TYPES = {"user": "human", "assistant": "ai", "stopped": "ai", "tool": "tool", "system": "system"}


def transcript(given: Any, field: str) -> Transcript:
    found = Transcript(given if isinstance(given, list) else [given] if given else [], field)
    for item, place in found.numbered:
        message = _as_object(item)
        kind = message.get("role") or message.get("type")
        if not (role := _ROLES.get(str(kind))):
            raise Invalid(
                f"'{place}': a message of the type {kind!r:.50} is not supported.", field=place
            )
        content, name = message.get("content"), message.get("id")
        if role == "tool":
            found.add_result(message.get("tool_call_id"), content, place, name)
        else:
            found.add(role, content, place, name)
            found.add_calls(message.get("tool_calls"), place)
    return found


def _as_object(item: Any) -> Json:
    match item:
        case str():
            return {"role": "user", "content": item}
        case [str(role), content]:
            return {"role": role, "content": content}
        case {"lc": 1, "id": [*_, str(kind)], "kwargs": dict(fields)}:  # From LangChain.js.
            return fields | {"type": kind.removesuffix("Chunk").removesuffix("Message").lower()}
    return item if isinstance(item, dict) else {}


def shown(checkpoint: Checkpoint) -> Json | None:
    said = checkpoint.message
    if said.role not in _TYPES:
        return None
    more = {
        "reasoning_content": said.reasoning,
        "files": [attachment.name for attachment in said.attachments],
        "sources": sources.of(checkpoint),
    }
    message = {
        "id": named_chats.message_id(checkpoint),
        "type": _TYPES[said.role],
        "content": said.content or "",
        "name": said.tool or said.author or None,
        "additional_kwargs": {name: value for name, value in more.items() if value},
        "response_metadata": {"finish_reason": "length"} if said.is_cut_off else {},
    }
    if said.role == "tool":
        status = "success" if said.outcome in {"succeeded", ""} else "error"
        return message | {
            "tool_call_id": named_chats.call_id(checkpoint.position),
            "status": status,
        }
    if not said.is_reply:
        return message
    read, written = said.tokens
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    return message | {
        "tool_calls": tool_calls(checkpoint),
        "invalid_tool_calls": [],
        "usage_metadata": usage if read or written else None,
    }


def tool_calls(checkpoint: Checkpoint) -> list[Json]:
    return [
        {
            "id": named_chats.call_id(position),
            "type": "tool_call",
            "name": call.tool,
            "args": call.data if isinstance(call.data, dict) else {},
        }
        for position, call in enumerate(checkpoint.message.calls, checkpoint.position + 1)
    ]


def all_shown(path: list[Checkpoint]) -> list[Json]:
    return [*filter(None, map(shown, path))]
