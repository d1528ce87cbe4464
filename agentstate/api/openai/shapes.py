"""Runs and checkpoints as OpenAI's responses and items."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.http import sources
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.frontends import named_chats, pauses
from agentstate.runtime.frontends.pauses import Kind, Pause
from agentstate.runtime.models import Run

_SAME_STATUSES = {"queued", "completed", "failed", "cancelled"}
_ECHOED = ["instructions", "previous_response_id", "user", "safety_identifier", "prompt_cache_key"]
# The schema requires these. They are the protocol's defaults, not the agent's settings.
_FIXED: Json = {
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "store": True,
    "service_tier": "default",
    "text": {"format": {"type": "text"}},
    **dict.fromkeys(["temperature", "top_p"], 1),
    **dict.fromkeys(["presence_penalty", "frequency_penalty", "top_logprobs"], 0),
    **dict.fromkeys(["reasoning", "max_output_tokens", "max_tool_calls"]),
}


def model(agent: Agent) -> Json:
    return {"id": agent.name, "object": "model", "created": 0, "owned_by": "agentstate"}


def conversation(found: Conversation) -> Json:
    return {
        "id": f"conv_{found.pk.hex}",
        "object": "conversation",
        "created_at": int(found.created_at.timestamp()),
        "metadata": found.metadata or {},
    }


def response(run: Run, output: list[Json], status: str | None = None) -> Json:
    asked = run.asked_with or {}
    status = status or (run.status if run.status in _SAME_STATUSES else "in_progress")
    is_cut_off = status == "completed" and bool(output) and output[-1]["status"] == "incomplete"
    status, used = "incomplete" if is_cut_off else status, run.total
    cache = {"cached_tokens": used.cached_tokens, "cache_write_tokens": used.cache_write_tokens}
    usage = {
        "input_tokens": used.input_tokens,
        "input_tokens_details": cache,
        "output_tokens": used.output_tokens,
        "output_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
        "total_tokens": used.tokens,
    }
    is_over = status not in {"queued", "in_progress"}
    ended_at = run.finished_at if status == "completed" else None
    return {
        "id": f"resp_{run.pk.hex}",
        "object": "response",
        "created_at": int(run.created_at.timestamp()),
        "completed_at": ended_at and int(ended_at.timestamp()),
        "status": status,
        "error": {"code": "server_error", "message": run.detail} if status == "failed" else None,
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
        "model": run.agent,
        "output": output,
        "usage": usage if is_over else None,
        "conversation": {"id": f"conv_{run.conversation_id.hex}"},
        "background": asked.get("background", False),
        "metadata": asked.get("metadata", {}),
        **{name: asked.get(name) for name in _ECHOED},
        "truncation": asked.get("truncation", "auto"),
        **_FIXED,
    }


def response_so_far(run: Run, checkpoints: Iterable[Checkpoint], waits: Sequence[Pause]) -> Json:
    """The response so far, with a notice at its end if the run is waiting."""
    return response(run, [*output(checkpoints), *notices(run, waits)])


def notices(run: Run, waits: Sequence[Pause]) -> Iterator[Json]:
    """Output items that say what the run waits for.

    A client that sends its whole history can confirm with "yes", because the history shows that it
    saw the question. Any other client gets an `mcp_approval_request` to answer by id.
    """
    takes_yes = bool((run.asked_with or {}).get("is_history"))
    for pause in pauses.answerable(waits):
        words = pauses.in_words(pause, takes_yes=takes_yes)
        yield message(f"msg_{pause.id.hex}", "assistant", words)
        if pause.kind == Kind.CONFIRMATION and pause.request and not takes_yes:
            about = {"id": f"mcpr_{pause.id.hex}", "type": "mcp_approval_request"}
            asked = {"name": pause.request.tool, "arguments": exact.dumps(pause.arguments)}
            yield about | asked | {"server_label": "agentstate"}


def output(checkpoints: Iterable[Checkpoint]) -> list[Json]:
    return [item for _, item in items(checkpoints) if item.get("role") != "user"]


def items(checkpoints: Iterable[Checkpoint]) -> Iterator[tuple[Checkpoint, Json]]:
    """An item for each checkpoint. Calls appear as `mcp_call`, so the client does not run them."""
    calls: Any = ()
    for checkpoint in checkpoints:
        said = checkpoint.message
        calls, name = said.calls or calls, name_of(checkpoint)
        if said.role == "tool" and said.index < len(calls):
            has_failed = said.outcome not in {"succeeded", ""}
            about = {"id": name, "type": "mcp_call", "server_label": "agentstate"}
            outcome = {"output": said.content, "status": "failed" if has_failed else "completed"}
            asked = {"name": said.tool, "arguments": calls[said.index].text}
            yield checkpoint, about | asked | outcome
        elif said.content and said.role in {"user", "assistant", "system"}:
            cut = {"status": "incomplete"} if said.is_cut_off else {}
            cited = [{"type": "url_citation"} | url for url in sources.as_url_citations(checkpoint)]
            yield checkpoint, message(name, said.role, said.content, cited) | cut


def name_of(checkpoint: Checkpoint) -> str:
    kind = "mcp" if checkpoint.message.role == "tool" else "msg"
    return checkpoint.message.id or named_chats.id_at(
        checkpoint.branch_id, checkpoint.position, kind
    )


def message(name: str, role: str, text: str, annotations: Sequence[Json] = ()) -> Json:
    is_output = role == "assistant"
    part = output_text(text, annotations) if is_output else {"type": "input_text", "text": text}
    return {"id": name, "type": "message", "role": role, "status": "completed", "content": [part]}


def output_text(text: str, annotations: Sequence[Json] = ()) -> Json:
    return {"type": "output_text", "text": text, "annotations": [*annotations], "logprobs": []}


def page(found: list[Json], has_more: bool = False) -> Json:
    first, last = (found[0]["id"], found[-1]["id"]) if found else (None, None)
    ends = {"first_id": first, "last_id": last}
    return {"object": "list", "data": found, **ends, "has_more": has_more}
