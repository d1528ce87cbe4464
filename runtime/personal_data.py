"""Everything that is kept about a person, as a ZIP that is streamed while it is made."""

import io
import time
import zipfile
from collections.abc import Iterator
from typing import Any

from accounts import scope
from accounts.models import Member
from approvals import inbox
from approvals.models import ApprovalRequest
from audit import exact, export
from audit.events import record
from conversations import cold, exporting, threads
from conversations.changes import lock
from conversations.models import Checkpoint, Conversation
from memory import exporting as memory_export
from runtime.models import Run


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
    with scope.of_organisation(member.organisation_id):
        runs = Run.objects.filter(sender=member).exclude(owner=member)
        for conversation in Conversation.objects.filter(pk__in=runs.values("conversation")):
            if conversation.cold_file:
                cold.thaw(lock(conversation.pk))
        theirs = Checkpoint.objects.filter(
            branch__in=runs.values("branch"), run_id__in=runs.values("pk")
        )
        lines = [
            _line({"conversation": one.branch.conversation_id, "at": one.created_at} | one.payload)
            for one in theirs.select_related("branch").order_by("pk")
            if one.message.role == "user"
        ]
    yield from lines


def _requests(member: Member) -> Iterator[str]:
    with scope.of_member(member):
        lines = [
            _line(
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


def _line(value: dict[str, Any]) -> str:
    return f"{exact.dumps(value, default=str)}\n"
