"""Conversations, checkpoints and runs as LangGraph's threads, states and runs."""

from collections.abc import Sequence
from uuid import UUID

from agentstate.accounts.models import Member
from agentstate.api.langgraph import interrupts, messages
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.core.exact import Json
from agentstate.runtime.frontends import assistants, named_chats, pauses
from agentstate.runtime.frontends.pauses import Pause
from agentstate.runtime.models import Run, RunStatus

RUN_STATUSES: dict[str, str] = {
    RunStatus.QUEUED: "pending",
    RunStatus.RUNNING: "running",
    RunStatus.WAITING: "running",  # Unless it has a pause.
    RunStatus.NEEDS_ATTENTION: "interrupted",
    RunStatus.COMPLETED: "success",
    RunStatus.FAILED: "error",
    RunStatus.CANCELLED: "interrupted",
}


def run(found: Run, viewer: Member) -> Json:
    asked = found.asked_with or {}
    return {
        "run_id": found.pk,
        "thread_id": named_chats.name_of(found.conversation, viewer),
        "assistant_id": asked.get("assistant_id") or assistants.key_of(found.agent),
        "created_at": found.created_at,
        "updated_at": found.finished_at or found.started_at or found.created_at,
        "status": "interrupted" if pauses.of(found, viewer) else RUN_STATUSES[found.status],
        "metadata": asked.get("metadata", {}),
        "multitask_strategy": asked.get("multitask_strategy", "enqueue"),
    }


def thread_metadata(agent: str, notes: Json | None) -> Json:
    named = {"graph_id": agent, "assistant_id": str(assistants.key_of(agent))} if agent else {}
    return named | (notes or {}) | ({"graph_id": agent} if agent else {})


def thread_status(latest: Run | None, is_paused: bool) -> str:
    if latest is None or latest.finished_at:
        return "error" if latest and latest.status == RunStatus.FAILED else "idle"
    return "interrupted" if is_paused else "busy"


def thread(conversation: Conversation, viewer: Member, values: Json) -> Json:
    latest = named_chats.latest_run(conversation.branch)
    waits = pauses.of(latest, viewer) if latest else []
    return {
        "thread_id": named_chats.name_of(conversation, viewer),
        "created_at": conversation.created_at,
        "updated_at": conversation.updated_at,
        "metadata": thread_metadata(conversation.agent, conversation.metadata),
        "status": thread_status(latest, bool(waits)),
        "values": values,
        "interrupts": {str(latest.pk): interrupts.shown(waits)} if latest and waits else {},
    }


def values(path: list[Checkpoint], state: Json) -> Json:
    return state | {"messages": messages.all_shown(path)} if path else state


def checkpoint(thread_id: str, found: Checkpoint | None) -> Json:
    """A checkpoint's reference; None stands for the empty thread.

    Clients sort these ids as text.
    """
    name = str(UUID(int=found.pk if found else 0))
    return {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": name}


def state(thread_id: str, path: list[Checkpoint], shown: Json) -> Json:
    """The thread state at the end of `path`, with `shown` as its values."""
    *_, before, last = None, None, *path
    is_input = last is None or last.message.role == "user"
    metadata: Json = {"source": "input" if is_input else "loop", "step": len(path) - 1}
    if last and last.run_id:
        metadata["run_id"] = str(last.run_id)
    elif last:
        metadata["source"] = "update"
    return {
        "values": shown,
        "next": [],
        "tasks": [],
        "interrupts": [],
        "metadata": metadata | {"thread_id": thread_id, "parents": {}},
        "created_at": last.created_at if last else None,
        "checkpoint": checkpoint(thread_id, last),
        "parent_checkpoint": checkpoint(thread_id, before) if last else None,
    }


def unfinished(latest: Run, waits: Sequence[Pause]) -> Json:
    """The `next`, `tasks` and `interrupts` of a thread whose latest run is waiting or
    has failed."""
    if not (waits or latest.status == RunStatus.FAILED):
        return {}
    name = "tools" if waits and waits[0].position else "agent"
    open_now = interrupts.shown(waits)
    task = {"id": latest.pk, "name": name, "error": None if waits else latest.detail}
    task |= {"interrupts": open_now, "checkpoint": None, "state": None, "result": None}
    return {"next": [name], "tasks": [task], "interrupts": open_now}
