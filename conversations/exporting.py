"""A conversation as lossless JSON (docs/reference/formats.md has the format), or as Markdown."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from uuid import UUID

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import access, artifacts, history
from agentstate.conversations.messages import Attachment, Message
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.conversations.visibility import WHOLE, Visibility
from agentstate.core import exact

FORMAT, VERSION = "agentstate", 1


def as_json(
    conversations: Iterable[Conversation],
    *,
    by: Member,
    visibility: Callable[[UUID], Visibility] = lambda _: WHOLE,
) -> Iterator[str]:
    """Stream a JSON list, one conversation to a line. It opens its own scopes as it goes."""
    yield "["
    separator = "\n"
    for listed in conversations:
        with scope.of_organisation(listed.organisation_id):
            if conversation := Conversation.objects.filter(pk=listed.pk).first():
                access.open_for(by, conversation, is_use=False)
                document = _document(conversation, by, visibility(conversation.pk))
        if conversation:
            for file in document["artifacts"]:
                content = artifacts.read(conversation, Attachment(**file["reference"]))
                file["base64"] = base64.b64encode(content).decode()
            yield separator + exact.dumps(document)
            separator = ",\n"
    yield "\n]\n"


def as_markdown(branch: Branch, visibility: Visibility = WHOLE) -> str:
    sections = [f"# {branch.conversation}"]
    said = [visibility.of_message(step.message) for step in history.path(branch).iterator()]
    has_guests = branch.conversation.shared or any(message.guest for message in said)
    owner = branch.conversation.owner.username if has_guests else "User"
    sections += filter(None, (_section(message, owner) for message in said))
    return str(exact.clean("\n\n".join(sections) + "\n"))


def _document(conversation: Conversation, reader: Member, visibility: Visibility) -> dict[str, Any]:
    branches = [
        branch
        for branch in conversation.branches.order_by("number")
        if visibility.calls or not branch.caller_id
    ]
    said = {
        branch.pk: visibility.of_checkpoints(branch.checkpoints.order_by("position"))
        for branch in branches
    }
    files = conversation.artifacts.order_by("pk")
    if not visibility.calls:
        shown = (checkpoint.message for checkpoints in said.values() for checkpoint in checkpoints)
        files = files.filter(key__in=[file.id for message in shown for file in message.attachments])
    prompts = conversation.prompts.none() if reader.is_customer else conversation.prompts.all()
    numbers = {branch.pk: branch.number for branch in branches}
    return {
        "format": FORMAT,
        "version": VERSION,
        "id": str(conversation.pk),
        "import_key": conversation.import_key,
        "title": conversation.title,
        "agent": conversation.agent,
        "pinned": conversation.pinned,
        "archived": conversation.archived,
        "private": conversation.private,
        "metadata": conversation.metadata,
        "context": conversation.context if reader.pk == conversation.owner_id else None,
        "created_at": conversation.created_at.isoformat(),
        "updated_at": conversation.updated_at.isoformat(),
        "current_branch": conversation.branch.number,
        "branches": [
            {
                "number": branch.number,
                "name": branch.name,
                "parent": numbers.get(branch.parent_id or 0),
                "fork_position": branch.fork_position,
                "caller": numbers.get(branch.caller_id or 0),
                "call_position": branch.call_position,
                "created_at": branch.created_at.isoformat(),
                "checkpoints": list(map(_checkpoint, said[branch.pk])),
            }
            for branch in branches
        ],
        "prompts": dict(prompts.order_by("pk").values_list("digest", "body")),
        "artifacts": list(files.values("reference")),
    }


def _checkpoint(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "message": checkpoint.payload,
        "created_at": checkpoint.created_at.isoformat(),
        "state_change": checkpoint.state_change,
        "state_version": checkpoint.state_version,
        "covers": checkpoint.covers,
        "agent_version": checkpoint.agent_version,
    }


def _section(message: Message, owner: str) -> str | None:
    if message.role == "stopped":
        return f"## Assistant (stopped)\n\n{message.content}"
    if message.is_bookkeeping:
        return None
    if message.role == "tool":
        answered_by = f", from {message.author}" if message.author else ""
        parts = [
            f"## Result of {message.tool}{answered_by}",
            message.note,
            _fenced(message.content or ""),
        ]
    elif message.role == "user":
        parts = [f"## {message.guest or owner}", message.content or ""]
    elif message.is_output:
        parts = ["## Result", _fenced(message.content or "")]
    else:
        parts = [f"## {message.role.capitalize()}", message.content or ""]
    for call in message.calls:
        parts += [f"Calls {call.tool} with:", _fenced(call.text)]
    parts += [f"[{cited.number}] {cited.title}" for cited in message.citations]
    parts += [f"Attached: {attachment.name}" for attachment in message.attachments]
    return "\n\n".join(filter(None, parts))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
