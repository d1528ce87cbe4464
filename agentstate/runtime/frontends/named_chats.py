"""Chats whose client names them and their messages, as in AG-UI and LangGraph's API."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from agentstate.accounts.models import Member
from agentstate.conversations import access, branches, history, library, masks
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.runtime.engine import run_queue
from agentstate.runtime.frontends import incoming, pauses
from agentstate.runtime.frontends.incoming import Said, Terms
from agentstate.runtime.models import Run, RunStatus

MAX_NAME_LENGTH = 255
MAX_METADATA_LENGTH = 100_000


def find(member: Member, name: str) -> Conversation | None:
    """Find a chat by its conversation id, or by the name that this member's client gave it."""
    if found := next(filter(None, map(library.find, ids_for(member, name))), None):
        access.open_for(member, found)
    return found


def ids_for(member: Member, name: str) -> list[UUID]:
    check_name(name)
    ids = [library.id_for(member, _key(name))]
    with suppress(ValueError):
        ids.append(UUID(name))
    return ids


def start(member: Member, name: str, *, metadata: Json | None = None, **more: Any) -> Conversation:
    """Start a named chat.

    Its id comes from the name and the member, so members' names never clash.
    """
    check_name(name)
    notes = (metadata or {}) | {"thread_id": name}
    return library.start(member, key=_key(name), metadata=notes, **more)


def name_of(conversation: Conversation, viewer: Member) -> str:
    name = str((conversation.metadata or {}).get("thread_id"))
    return name if library.id_for(viewer, _key(name)) == conversation.pk else str(conversation.pk)


def add_metadata(conversation: Conversation, notes: Json, *, by: Member) -> None:
    """Merge metadata into the chat's, without changing its `thread_id`."""
    with branches.taking_part(conversation, by) as locked:
        old = locked.metadata or {}
        name = {"thread_id": old["thread_id"]} if "thread_id" in old else {}
        if len(exact.dumps(merged := old | notes | name)) > MAX_METADATA_LENGTH:
            raise Invalid(f"Metadata has at most {MAX_METADATA_LENGTH:,} characters of JSON.")
        library.update(conversation, by=by, metadata=merged)


def check_name(name: str) -> None:
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise Invalid(f"An id is 1 to {MAX_NAME_LENGTH} printable characters.")


def message_id(checkpoint: Checkpoint) -> str:
    """The client's id for a message, or else ours.

    An answer is stored as a result, so it gets ours.
    """
    given = checkpoint.message.client_id if checkpoint.message.role != "tool" else ""
    return given or id_at(checkpoint.branch_id, checkpoint.position)


def id_at(branch_id: int, position: int, kind: str = "msg") -> str:
    """An id made from the position, so that a reply has one while it is still being written."""
    return f"{kind}_{branch_id:012x}{position:08x}"


def call_id(result_position: int) -> str:
    """A call id that is unique on a branch. Providers' ids are not."""
    return f"call_{result_position}"


def latest_run(branch: Branch) -> Run | None:
    """The branch's active run, or else the one that started last."""
    return next(iter(run_queue.unfinished(branch, 1)), None) or run_queue.last_started(branch)


def unsettled_runs(among: QuerySet[Conversation]) -> list[tuple[Run, bool]]:
    """Each chat's latest run if it is unfinished or failed, with whether it has a pause."""
    started = Run.objects.filter(started_at__isnull=False)
    later = started.filter(branch=OuterRef("branch"), created_at__gt=OuterRef("created_at"))
    latest = started.filter(~Exists(later), branch__in=among.values("current_branch"))
    found = latest.exclude(status__in=[RunStatus.COMPLETED, RunStatus.CANCELLED])
    found = found.annotate(has_pause=pauses.has_any()).only("conversation", "status", "finished_at")
    return [(run, vars(run)["has_pause"]) for run in found]


def receive(branch: Branch, said: Sequence[Said], terms: Terms, *, is_whole: bool) -> Run:
    """Send the new messages in `said`. With `is_whole`, `said` is the client's entire history."""
    last = said[-1]
    with branches.taking_part(branch.conversation, terms.by) as conversation:
        if run := terms.submission.earlier_run(conversation) or _queued(branch, last):
            return run
        path = history.read(branch)
        stored = _by_id(path).get(last.message.client_id)
        if stored and not _differs(stored, last, branch):
            return _again(branch, path, stored, terms)
        branch, new = place(branch, path, said, by=terms.by, is_whole=is_whole)
        return incoming.send(branch, new, terms)


def place(
    branch: Branch, path: list[Checkpoint], said: Sequence[Said], *, by: Member, is_whole: bool
) -> tuple[Branch, Sequence[Said]]:
    """The branch to append to, and the messages that it lacks.

    An edited message forks the branch.
    """
    known, reached, first_new = _by_id(path), None, 0
    for index, sent in enumerate(said):
        if stored := known.get(sent.message.client_id):
            # A whole history has replies as they were streamed, which is no edit.
            is_editable = sent.is_from_user or (sent.message.role == "assistant" and not is_whole)
            if is_editable and _differs(stored, sent, branch):
                return branches.go_back(branch, stored.position - 1, by=by), said[index:]
            reached, first_new = stored.position, index + 1
    if not (is_whole and path):
        return branch, said[first_new:]
    if reached is None:
        return branch, said[-1:]
    if dropped := next(
        (checkpoint for checkpoint in path[reached:] if checkpoint.message.role == "user"), None
    ):
        branch = branches.go_back(branch, dropped.position - 1, by=by)
    new = said[first_new:]
    return branch, new[next(index for index, sent in enumerate(new) if sent.is_from_user) :]


def _again(branch: Branch, path: list[Checkpoint], stored: Checkpoint, terms: Terms) -> Run:
    """Handle a message that the chat already has: it is either a retry or a request to
    regenerate."""
    is_last = not any(checkpoint.message.role == "user" for checkpoint in path[stored.position :])
    is_answer = stored.message.role == "tool"
    run = latest_run(branch)
    if (
        run
        and is_last
        and (incoming.take_as_retry(run, by=terms.by, is_same_message=True) or is_answer)
    ):
        return run
    return incoming.go_on(branches.go_back(branch, stored.position, by=terms.by), terms)


def _queued(branch: Branch, said: Said) -> Run | None:
    wanted = (said.message.client_id, said.message.content)
    for run in run_queue.unfinished(branch) if said.message.client_id else []:
        if run.input and (run.input.get("client_id"), run.input["content"]) == wanted:
            return run
    return None


def _by_id(path: list[Checkpoint]) -> dict[str, Checkpoint]:
    given = {
        checkpoint.message.client_id: checkpoint
        for checkpoint in path
        if checkpoint.message.client_id
    }
    return {
        id_at(checkpoint.branch_id, checkpoint.position): checkpoint for checkpoint in path
    } | given


def _differs(stored: Checkpoint, said: Said, branch: Branch) -> bool:
    ours, theirs = masks.unmask([stored.message.content or "", said.text], branch)
    return bool(ours != theirs)


def _key(name: str) -> str:
    return f"named:{name}"
