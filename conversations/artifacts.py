"""Uploads and large or binary tool results. A message holds only a reference and a preview."""

import csv
import hashlib
import mimetypes
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from typing import IO

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import access, branches, changes, storage, tables
from agentstate.conversations.extraction import kinds
from agentstate.conversations.messages import Attachment
from agentstate.conversations.models import Artifact, Conversation
from agentstate.core import exact
from agentstate.core.refusals import Invalid

MAX_SIZE = 50 * 2**20
MAX_PER_MESSAGE = 20
PREVIEW = 2000
# The names of the file for a result that is too long for a message.
LONG_TEXT, LONG_JSON = LONG_RESULTS = ("result.txt", "result.json")

_KEY = re.compile(r"\b[0-9a-f]{16}\b")


def upload(conversation: Conversation, name: str, file: IO[bytes], *, by: Member) -> Attachment:
    access.require_part(conversation, by)
    attachment = write(conversation, name, file.read(MAX_SIZE + 1), by.pk)
    with branches.taking_part(conversation, by):
        # A message that is sent again brings its files again.
        theirs = conversation.artifacts.filter(added_by=by).order_by("-pk")[:MAX_PER_MESSAGE]
        for earlier in (Attachment(**artifact.reference) for artifact in theirs):
            if (earlier.name, earlier.sha256) == (attachment.name, attachment.sha256):
                storage.discard(conversation.organisation_id, path_of(conversation, attachment.id))
                return earlier
        register(conversation, [attachment], by.pk)
    return attachment


def write(
    conversation: Conversation, name: str, content: bytes, member_id: int, key: str = ""
) -> Attachment:
    """Put a file in storage. Nothing can reach it until it is registered."""
    name = (
        exact.clean(" ".join(name.replace("\\", "/").rpartition("/")[2].split()))[-200:] or "file"
    )
    check_sizes([(name, len(content))])
    attachment = _describe(key or _key_prefix(member_id) + secrets.token_hex(6), name, content)
    default_storage.save(path := path_of(conversation, attachment.id), ContentFile(content))
    with scope.of_organisation(conversation.organisation_id):
        if changes.is_deleted_or_erased(conversation.pk, member_id):
            storage.discard(conversation.organisation_id, path)
    return attachment


def erase(conversation: Conversation, member: Member) -> None:
    """Delete a member's files, and those that were written for them but never registered."""
    added_by = dict(conversation.artifacts.values_list("key", "added_by"))
    for key in filter(_KEY.fullmatch, storage.names_in(f"{conversation.folder}/")):
        if key.startswith(_key_prefix(member.pk)):
            added_by.setdefault(key, member.pk)
    for key, member_id in added_by.items():
        if member_id == member.pk:
            storage.discard(conversation.organisation_id, path_of(conversation, key))
    conversation.artifacts.filter(added_by=member).delete()


def check_sizes(files: list[tuple[str, int]]) -> None:
    """Refuse a message's files by their names and sizes, before any of them is stored."""
    _check_count(len(files))
    for name, size in files:
        if size > MAX_SIZE:
            raise Invalid(f"{name} is larger than {MAX_SIZE // 2**20} MiB.", field="file")


def register(conversation: Conversation, attachments: Iterable[Attachment], member_id: int) -> None:
    """Add the rows that make stored files reachable. A file that already has one is skipped."""
    new = (
        Artifact(
            conversation=conversation,
            key=attachment.id,
            added_by_id=member_id,
            reference=asdict(attachment),
            **conversation.ownership,
        )
        for attachment in attachments
    )
    Artifact.objects.bulk_create(new, ignore_conflicts=True)


def find(conversation: Conversation, keys: list[str]) -> tuple[Attachment, ...]:
    if not keys:
        return ()
    _check_count(len(keys))
    known = conversation.artifacts.filter(key__in=exact.clean(keys))
    references = dict(known.values_list("key", "reference"))
    if missing := [key for key in keys if key not in references]:
        raise Invalid(f"This conversation has no file {missing[0]}.", field="artifacts")
    return tuple(Attachment(**references[key]) for key in keys)


def named_in(conversation: Conversation, text: str) -> tuple[Attachment, ...]:
    """The conversation's files whose ids the text has."""
    keys = _KEY.findall(text)[:1000]
    found = conversation.artifacts.filter(key__in=keys).order_by("pk")[:MAX_PER_MESSAGE]
    return tuple(Attachment(**artifact.reference) for artifact in found)


def read(conversation: Conversation, attachment: Attachment) -> bytes:
    with default_storage.open(path_of(conversation, attachment.id)) as file:
        return bytes(file.read())


def path_of(conversation: Conversation, key: str) -> str:
    return f"{conversation.folder}/{key}"


def _key_prefix(member_id: int) -> str:
    """A prefix for a member's file keys. Erasure uses it to find files that never got a row."""
    return f"{member_id % 16**4:04x}"


def _check_count(count: int) -> None:
    if count > MAX_PER_MESSAGE:
        raise Invalid(f"A message has at most {MAX_PER_MESSAGE} files.", field="artifacts")


def _describe(key: str, name: str, content: bytes) -> Attachment:
    image, is_pdf = kinds.of_image(content), kinds.is_pdf(content)
    guessed = kinds.PDF if is_pdf else mimetypes.guess_type(name)[0] or ""
    is_text = not image and kinds.of(name, content) in {kinds.Kind.OTHER, kinds.Kind.HTML}
    text = tables.decode(content) if is_text else None
    table: list[list[str]] = []
    if text is not None and kinds.is_named_table(name):
        with suppress(csv.Error):
            table = [[cell[:80] for cell in row[:12]] for row in islice(tables.rows(text), 9)]
    fallback = "application/octet-stream" if text is None else "text/plain"
    return Attachment(
        id=key,
        name=name,
        media_type=f"image/{image}" if image else guessed or fallback,
        size=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
        is_image=bool(image),
        preview=None if text is None else text[:PREVIEW],
        table=table,
    )
