"""What a model is sent, and what is kept of its answer."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pydantic
from pydantic_ai import messages as wire
from pydantic_core import to_jsonable_python

from agentstate.conversations.messages import Call, Message
from agentstate.core import exact, names
from agentstate.runtime.llm import attachments
from agentstate.runtime.llm.compaction import shown_text

GO_ON = "(Go on.)"

_OPAQUE = ("id", "signature", "provider_name", "provider_details")
_NOT_KEPT = {"timestamp", "logprobs"}  # Of a response's details.
# What the provider's own tools did, such as a web search. It wants them back as they were.
_NativePart = wire.NativeToolCallPart | wire.NativeToolReturnPart | wire.CompactionPart
_any_part: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(wire.ModelResponsePart)


def to_wire(messages: Sequence[Message], system: str, provider: str) -> list[wire.ModelMessage]:
    sent: list[wire.ModelMessage] = []
    used: set[str] = set()
    ids: list[str] = []
    for message in _taking_turns(messages):
        if message.role == "assistant":
            is_its_own = (message.provider or {}).get("name") == provider
            ids = [_unique_id(call.id, used, is_its_own) for call in message.calls]
            sent.append(_response(message, ids))
            continue
        part: wire.ModelRequestPart
        if message.role == "tool":
            part = wire.ToolReturnPart(_name(message.tool), _content(message), ids[message.index])
        else:
            part = wire.UserPromptPart(_content(message) or "(empty)")
        if sent and isinstance(sent[-1], wire.ModelRequest):
            sent[-1].parts = [*sent[-1].parts, part]
        else:
            sent.append(wire.ModelRequest([part], instructions=system or None))
    return sent


def from_wire(response: wire.ModelResponse) -> Message:
    texts, thoughts, calls, layout = [], [], [], []
    for part in response.parts:
        if isinstance(part, wire.ToolCallPart):
            written = part.args if isinstance(part.args, str) else dict(part.args or {})
            calls.append(Call(part.tool_name, written or "{}", part.tool_call_id))
            entry: dict[str, Any] = {"kind": "call"}
        elif isinstance(part, wire.TextPart):
            texts.append(part.content)
            entry = {"kind": "text", "length": len(part.content)}
        elif isinstance(part, wire.ThinkingPart):
            thoughts.append(part.content)
            entry = {"kind": "thinking", "length": len(part.content)}
        elif isinstance(part, _NativePart):
            entry = {"kind": "native", "part": _any_part.dump_python(part, mode="json")}
        else:
            continue
        layout.append(entry | {k: getattr(part, k) for k in _OPAQUE if getattr(part, k, None)})
    details = {k: v for k, v in (response.provider_details or {}).items() if k not in _NOT_KEPT}
    provider = {
        "name": response.provider_name,
        "model": response.model_name,
        "id": response.provider_response_id,
        "details": details,
        "tokens": [response.usage.input_tokens, response.usage.output_tokens],
        "parts": layout,
    }
    kept = to_jsonable_python(provider, serialize_unknown=True, bytes_mode="base64")
    return Message("assistant", "".join(texts) or None, tuple(calls), "".join(thoughts), kept)


def _taking_turns(messages: Sequence[Message]) -> Iterator[Message]:
    """Insert user messages so that the history starts and ends with the user, and roles alternate.

    Providers require that. The same messages are inserted in later requests, to keep the cache
    valid.
    """
    last = ""
    for message in messages:
        if message.role == "assistant":
            if not last:
                yield Message("user", "(The conversation begins.)")
            elif last == "assistant" or (message.provider or {}).get("nudged"):
                yield Message("user", GO_ON)
            if not (message.content or message.calls):
                last = "user"
                continue
        yield message
        last = message.role
    if last in {"", "assistant"}:
        yield Message("user", GO_ON if last else "(The conversation begins.)")


def _content(message: Message) -> Any:
    text = exact.clean(shown_text(message))
    files = [
        wire.BinaryContent(content, media_type=media_type, identifier=file.id)
        for file in attachments.as_bytes(message)
        for content, media_type in file.contents()
    ]
    return [text, *files] if files else text


def _response(message: Message, ids: list[str]) -> wire.ModelResponse:
    """Rebuild a model's reply. Providers check the order of its parts, and their signatures."""
    provider = message.provider or {}
    layout = provider.get("parts") or [
        *([{"kind": "text", "length": len(message.content)}] if message.content else []),
        *({"kind": "call"} for _ in message.calls),
    ]
    rest = {"text": message.content or "", "thinking": message.reasoning}
    calls = iter(zip(message.calls, ids, strict=True))
    parts: list[wire.ModelResponsePart] = []
    for entry in layout:
        kind, opaque = entry["kind"], {key: entry[key] for key in _OPAQUE if key in entry}
        if kind == "call":
            call, call_id = next(calls)
            parts.append(wire.ToolCallPart(_name(call.tool), _arguments(call), call_id, **opaque))
        elif kind == "native":
            parts.append(_any_part.validate_python(entry["part"]))
        else:
            text, rest[kind] = rest[kind][: entry["length"]], rest[kind][entry["length"] :]
            make = wire.TextPart if kind == "text" else wire.ThinkingPart
            parts.append(make(exact.clean(text), **opaque))
    return wire.ModelResponse(
        parts,
        model_name=provider.get("model"),
        provider_name=provider.get("name"),
        provider_response_id=provider.get("id"),
        provider_details=provider.get("details"),
    )


def _arguments(call: Call) -> str:
    """Providers refuse a history with arguments that are not a clean JSON object."""
    data = call.data if isinstance(call.data, dict) else {"invalid_arguments": call.text}
    cleaned = exact.clean(data)
    return call.text if call.text and cleaned == call.data else exact.dumps(cleaned)


def _name(tool: str) -> str:
    return names.for_tool(tool[:64])


def _unique_id(given: str, used: set[str], is_its_own: bool) -> str:
    """A call id that the provider accepts and that is unique in the request.

    A provider gets its own ids back where possible, because Kimi parses `functions.NAME:NUMBER`.
    But some providers refuse a reused id, or the characters in another provider's id.
    """
    chosen, number = given, len(used)
    if not re.fullmatch(r"[!-~]+" if is_its_own else names.TOOL, given):
        chosen = f"call_renamed_{number}"
    while chosen in used:
        counted = is_its_own and re.fullmatch(r"(functions\..*:)\d+", given)
        chosen, number = f"{counted[1] if counted else 'call_renamed_'}{number}", number + 1
    used.add(chosen)
    return chosen
