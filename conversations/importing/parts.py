"""A message's content, which is text or a list of parts. Each vendor spells the parts its own way.

A part that cannot come in, such as an image, leaves its name or its kind in square brackets.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from agentstate.conversations.messages import Call, Message
from agentstate.core import exact

_CALLS = {"tool_use", "server_tool_use", "mcp_tool_use", "function_call", "tool-call"}
_RESULTS = ("tool_result", "function_call_output", "tool-result")
_THOUGHTS = {"thinking", "think", "reasoning"}
_WEB_RESULTS = {"knowledge", "web_search_result"}
# Gemini names a part by its only key.
_KINDS = {"functionCall": "function_call", "function_call": "function_call"}
_KINDS |= {"functionResponse": "tool_result", "function_response": "tool_result"}


def messages_of(role: Any, content: Any, *, joined_by: str = "\n") -> list[Message]:
    """One entry's messages. It may hold a whole turn: thoughts, calls, results and words."""
    if not isinstance(content, list) or not content:
        return [Message(role, text_of(content))]
    messages: list[Message] = []
    for new in (message for part in content for message in _read(role, part)):
        if not messages or "tool" in {new.role, messages[-1].role} or new.role != messages[-1].role:
            messages.append(new)
            continue
        last = messages[-1]
        texts = [text for text in (last.content, new.content) if text is not None]
        messages[-1] = replace(
            last,
            content=joined_by.join(texts) if texts else None,
            calls=last.calls + new.calls,
            reasoning="\n\n".join(filter(None, [last.reasoning, new.reasoning])),
        )
    return messages


def text_of(content: Any) -> str | None:
    if content is None or isinstance(content, str):
        return content
    if not isinstance(content, list):
        return exact.dumps(content)
    return "\n".join(map(_text, content))


def call_of(entry: dict[str, Any]) -> Call:
    arguments = first_of(entry, "arguments", "input", "args")
    written = arguments if isinstance(arguments, str) else exact.dumps(arguments or {})
    call_id = first_of(entry, "call_id", "toolCallId", "id") or ""
    return Call(str(entry.get("toolName") or entry["name"]), written, str(call_id))


def first_of(entry: dict[str, Any], *names: str) -> Any:
    return next((entry[name] for name in names if entry.get(name) is not None), None)


def named(files: Iterable[dict[str, Any]] | None, *names: str) -> list[str]:
    """A line with each attached file's name."""
    return [f"[{first_of(file, *names) or 'file'}]" for file in files or []]


def link(title: Any, url: str) -> str:
    words = " ".join(str(title or url).split()).replace("[", "(").replace("]", ")")
    address = url.translate({ord(" "): "%20", ord("("): "%28", ord(")"): "%29"})
    return f"[{words}]({address})"


def _read(role: Any, part: Any) -> Iterator[Message]:
    if not isinstance(part, dict):
        yield Message(role, _text(part))
        return
    if key := next((key for key in _KINDS if key in part), None):
        part = part[key] | {"type": _KINDS[key]}
    kind = str(part.get("type"))
    if kind in _CALLS:
        yield Message("assistant", calls=(call_of(part),))
    elif kind.endswith(_RESULTS):
        yield _result(part)
    elif kind in _THOUGHTS or part.get("thought") is True:
        thought = first_of(part, "thinking", "think", "text") or part.get("content")
        if thought := text_of(thought or part.get("summary")):
            yield Message("assistant", reasoning=thought)
    elif kind == "message":
        yield Message(role, text_of(part.get("content")))
    else:
        yield Message(role, _text(part))


def _result(part: dict[str, Any]) -> Message:
    return Message(
        "tool",
        text_of(first_of(part, "content", "output", "result", "response")),
        tool=str(first_of(part, "name", "toolName") or ""),
        call_id=str(first_of(part, "tool_use_id", "call_id", "toolCallId", "id") or ""),
        outcome="failed" if part.get("is_error") else "",
    )


def _text(part: Any) -> str:
    if not isinstance(part, dict):
        return text_of(part) or ""
    text = part.get("text", part.get("refusal"))
    text = text.get("value") if isinstance(text, dict) else text
    kind = part.get("type") or part.get("content_type") or "attachment"
    if kind in _WEB_RESULTS and part.get("url"):
        return "\n".join(filter(None, [link(part.get("title"), part["url"]), text]))
    if isinstance(text, str) or kind == "text":
        return (text if isinstance(text, str) else "") + _sources(part.get("citations"))
    file = _object(part, "file") or part
    name = first_of(file, "filename", "file_name", "title") or kind.removesuffix("_asset_pointer")
    source = _object(part, "source")
    return f"[{name}]\n{source['data']}" if source.get("type") == "text" else f"[{name}]"


def _sources(citations: list[dict[str, Any]] | None) -> str:
    cited = [citation.get("details") or citation for citation in citations or []]
    links = {
        citation["url"]: link(citation.get("title"), citation["url"])
        for citation in cited
        if citation.get("url")
    }
    return f" ({', '.join(links.values())})" if links else ""


def _object(part: dict[str, Any], name: str) -> dict[str, Any]:
    return part[name] if isinstance(part.get(name), dict) else {}
