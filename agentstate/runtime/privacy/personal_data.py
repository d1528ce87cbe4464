"""Everything that is kept about a person, as a ZIP that is streamed while it is made."""

import base64
import io
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import inbox
from agentstate.approvals.models import ApprovalRequest
from agentstate.audit import export
from agentstate.audit.events import record
from agentstate.conversations import artifacts, cold, exporting, threads
from agentstate.conversations.changes import Gone, lock
from agentstate.conversations.messages import Attachment
from agentstate.conversations.models import Conversation
from agentstate.core import exact
from agentstate.memory import exporting as memory_export
from agentstate.runtime.models import OutsideEvent, Run
from agentstate.runtime.privacy import guests


class _Outlet(io.RawIOBase):
    """Takes what the ZIP writer writes, until it is drained."""

    def __init__(self) -> None:
        self.written: list[bytes] = []

    def write(self, data: Any) -> int:
        self.written.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        data, self.written = b"".join(self.written), []
        return data


def download(member: Member) -> Iterator[bytes]:
    with scope.of_member(member):
        record("member.data_downloaded", member.organisation_id, actor=member, user_id=member.pk)
        conversations = list(member.conversations.order_by("created_at"))
    files = {
        "account.json": _account(member),
        "conversations.json": exporting.as_json(conversations, by=member),
        "messages-to-others.jsonl": _messages_to_others(member),
        "other-input.jsonl": _other_input(member),
        "threads.jsonl": threads.exported(member),
        "memories.jsonl": memory_export.memories(member),
        "recall-index.jsonl": memory_export.index(member),
        "approvals.jsonl": _requests(member),
        "audit.jsonl": export.about(member),
    }
    return _zipped(files)


def _zipped(files: dict[str, Iterator[str]]) -> Iterator[bytes]:
    outlet = _Outlet()
    with zipfile.ZipFile(outlet, "w") as archive:
        for name, pieces in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime()[:6])
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as file:
                for piece in pieces:
                    file.write(piece.encode())
                    yield outlet.drain()
    yield outlet.drain()


def _account(member: Member) -> Iterator[str]:
    with scope.of_member(member):
        account = {
            "name": member.username,
            "email": member.email,
            "role": member.role,
            "joined_at": member.date_joined,
            "groups": list(member.groups.values_list("group__title", flat=True)),
            "keys": list(member.keys.values("label", "prefix", "created_at", "revoked_at")),
        }
    yield exact.dumps(account, default=str, indent=2)


def _messages_to_others(member: Member) -> Iterator[str]:
    """Not the replies to them: they may no longer have the right to read those."""
    with scope.of_organisation(member.organisation_id):
        visited = sorted(guests.conversation_ids(member))
    for conversation_id in visited:
        with suppress(Gone):
            with scope.of_organisation(member.organisation_id):
                cold.thaw(conversation := lock(conversation_id))
                sent = list(_sent_to(conversation, member))
                uploads = conversation.artifacts.filter(added_by=member)
                files = [Attachment(**one.reference) for one in uploads]
            yield from (exact.line({"conversation": conversation_id} | one) for one in sent)
            for file in files:
                content = base64.b64encode(artifacts.read(conversation, file)).decode()
                yield exact.line(
                    {"conversation": conversation_id, "file": vars(file), "base64": content}
                )


def _sent_to(conversation: Conversation, member: Member) -> Iterator[dict[str, Any]]:
    for one in guests.checkpoints(member, conversation):
        if one.message.role == "user" or not one.run_id:
            edit = {"state_change": one.state_change} if one.message.role == "state" else {}
            yield {"at": one.created_at} | one.payload | edit
    for branch in conversation.branches.filter(named_by=member).order_by("number"):
        yield {"at": branch.created_at, "branch": branch.number, "name": branch.name}


def _other_input(member: Member) -> Iterator[str]:
    """What they sent that no transcript holds: queued or withdrawn messages, parameters, events."""
    with scope.of_organisation(member.organisation_id):
        runs = Run.objects.filter(sender=member).exclude(
            input__isnull=True, asked_with__isnull=True
        )
        events = OutsideEvent.objects.filter(sender=member)
        sent = [
            *runs.order_by("created_at").values(
                "conversation", "created_at", "input", "asked_with"
            ),
            *events.order_by("pk").values("conversation", "created_at", "name", "data"),
        ]
    yield from (exact.line(dict(one)) for one in sent)


def _requests(member: Member) -> Iterator[str]:
    with scope.of_member(member):
        lines = [
            exact.line(
                {
                    name: getattr(request, name)
                    for name in ["id", "tool", "arguments", "reason", "status"]
                }
                | {
                    "history": list(
                        inbox.history_of(request, member).values("kind", "at", "comment")
                    )
                }
            )
            for request in ApprovalRequest.objects.filter(requester=member).order_by("created_at")
        ]
    yield from lines
