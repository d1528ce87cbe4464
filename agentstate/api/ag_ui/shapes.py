"""Checkpoints and pauses as AG-UI's messages and interrupts."""

from collections.abc import Iterator

from ag_ui.core import Interrupt

from agentstate.conversations.models import Checkpoint
from agentstate.core.exact import Json
from agentstate.http import sources
from agentstate.runtime.frontends import named_chats
from agentstate.runtime.frontends.pauses import Kind, Pause

NOT_SPOKEN = {"reasoning", "activity"}  # Roles.

_REASONS = {
    Kind.QUESTION: "input_required",
    Kind.CONFIRMATION: "confirmation",
    Kind.REVIEW: "agentstate:review",
    Kind.WAIT: "agentstate:wait",
}
_APPROVED = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def message(checkpoint: Checkpoint) -> Json | None:
    said = checkpoint.message
    if not (said.is_spoken or said.is_reply):
        return None
    role = "assistant" if said.is_reply else said.role
    shown: Json = {
        "id": named_chats.message_id(checkpoint),
        "role": role,
        "content": said.content or "",
    }
    if said.calls:
        shown["toolCalls"] = [*tool_calls(checkpoint)]
    if said.citations:
        shown["metadata"] = {"sources": sources.of(checkpoint)}
    if said.role == "tool":
        shown["toolCallId"] = named_chats.call_id(checkpoint.position)
    return shown


def tool_calls(checkpoint: Checkpoint) -> Iterator[Json]:
    for position, call in enumerate(checkpoint.message.calls, checkpoint.position + 1):
        function = {"name": call.tool, "arguments": call.text or "{}"}
        yield {"id": named_chats.call_id(position), "type": "function", "function": function}


def interrupt(pause: Pause) -> Interrupt:
    schemas: dict[Kind, Json] = {Kind.CONFIRMATION: _APPROVED}
    if not pause.request:  # A graph's question takes any value.
        schemas[Kind.QUESTION] = {"type": "string", "examples": pause.choices}
    about = {"tool": pause.request.tool} if pause.request else {}
    return Interrupt(
        id=str(pause.id),
        reason=_REASONS[pause.kind],
        message=pause.text if pause.is_own else f"{pause.text} See {pause.link}",
        tool_call_id=named_chats.call_id(pause.position) if pause.position else None,
        response_schema=schemas.get(pause.kind),
        metadata={"url": pause.link, "arguments": pause.arguments, **about},
    )
