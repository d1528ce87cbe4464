"""Brings what release 0.1 stored into today's form, so that no reader has to allow for it."""

import hashlib
import json
import logging
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import pgtrigger
from django.db import migrations, models, transaction

from agentstate.accounts import scope
from agentstate.audit.events import record
from agentstate.conversations import cold, states
from agentstate.core import clock, database, exact
from agentstate.core.refusals import Conflict

logger = logging.getLogger(__name__)

OLD_MODULE = "conversations.messages"
# As msgpack writes that name, after a byte with its length.
PARTS_WITH_OLD_MODULE = r"""
SELECT thread_id, number, conversation_id FROM conversations_threadpart part
JOIN conversations_thread thread ON thread.id = thread_id
WHERE name = '' AND position('\xb6'::bytea || %s::bytea IN content) > 0
"""


def repair(apps: Any, editor: Any = None) -> None:
    with scope.everywhere():
        digest_whole_requests(apps)
        sign_guests_messages(apps)
        add_missing_snapshots(apps)
        rename_module_in_graphs_values(apps)


def digest_whole_requests(apps: Any) -> None:
    """A message's digest, by which a retry is known, covered its text and not its files."""
    checkpoints = apps.get_model("conversations", "Checkpoint").objects.order_by("position")
    runs = apps.get_model("runtime", "Run").objects
    first = checkpoints.filter(branch=models.OuterRef("branch"), run_id=models.OuterRef("pk"))
    keyed = runs.exclude(idempotency_key="").annotate(
        first_payload=models.Subquery(first.values("payload")[:1])
    )
    for pk, digest, *payloads in keyed.values_list("pk", "input_digest", "input", "first_payload"):
        message: dict = next(filter(None, payloads), {})
        if "content" in message and digest == _digest(message["content"]):
            files = [[file["name"], file["sha256"]] for file in message.get("attachments", [])]
            runs.filter(pk=pk).update(input_digest=_digest([message["content"], {"files": files}]))


def sign_guests_messages(apps: Any) -> None:
    """Of the messages that a guest added without a run, only the user's named their author. The
    audit record has the last checkpoint of each addition."""
    chats = apps.get_model("conversations", "Conversation").objects
    checkpoints = apps.get_model("conversations", "Checkpoint").objects
    extensions = apps.get_model("audit", "Event").objects.filter(action="conversation.extended")
    by_guests = extensions.exclude(actor=models.F("user")).filter(actor__erased=False)
    for chat in chats.filter(pk__in=by_guests.values("conversation_id")):
        _thaw(apps, chat)
        imported, before = checkpoints.filter(branch__conversation=chat, imported=True), 0
        for event in extensions.filter(conversation_id=chat.pk).order_by("checkpoint_id"):
            added = imported.filter(
                pk__gt=before,
                pk__lte=event.checkpoint_id,
                created_at__gt=event.at - timedelta(minutes=1),
            )
            is_guests = event.actor_id != chat.owner_id and not event.actor.erased
            for checkpoint in added if is_guests else []:
                if "author" not in checkpoint.payload:
                    _change(
                        checkpoint, payload=checkpoint.payload | {"author": event.actor.username}
                    )
            before = event.checkpoint_id


def add_missing_snapshots(apps: Any) -> None:
    """A graph's message that was a path's hundredth did not hold the whole state."""
    chats = apps.get_model("conversations", "Conversation").objects
    checkpoints = apps.get_model("conversations", "Checkpoint").objects.order_by("position")
    for chat in chats.filter(thread__isnull=False).exclude(cold_file=""):
        rows = _cold_rows(chat)
        if any(
            row["position"] % states.SNAPSHOT_EVERY == 0 and not row["state_change"] for row in rows
        ):
            _thaw(apps, chat)
    lacking = checkpoints.alias(past=models.F("position") % states.SNAPSHOT_EVERY).filter(
        past=0, state_change__isnull=True
    )
    for checkpoint in lacking.select_related("branch"):
        changes = []
        for branch_id, last in [
            *checkpoint.branch.ancestry,
            [checkpoint.branch_id, checkpoint.position],
        ]:
            own = checkpoints.filter(
                branch=branch_id, position__lte=last, state_change__isnull=False
            )
            changes += own.values_list("state_change", flat=True)
        _change(checkpoint, state_change={"snapshot": states.replay(changes)})


def rename_module_in_graphs_values(apps: Any) -> None:
    """A File, Call or Message in a hosted graph's state named its module without the package."""
    for thread_id, number, chat_id in database.fetch_all(
        PARTS_WITH_OLD_MODULE, [OLD_MODULE.encode()]
    ):
        parts = apps.get_model("conversations", "ThreadPart").objects.filter(
            thread=thread_id, number=number
        )
        content, checkpoint_id, cut_at = parts.values_list(
            "content", "checkpoint_id", "cut_at"
        ).get()
        content = bytes(content)
        if checkpoint_id:  # Its text was cut out, since that checkpoint has it.
            _thaw(apps, apps.get_model("conversations", "Conversation").objects.get(pk=chat_id))
            shown = apps.get_model("conversations", "Checkpoint").objects.filter(pk=checkpoint_id)
            if not (checkpoint := shown.first()):
                continue
            text = checkpoint.payload["content"].encode("utf-8", "surrogatepass")
            content = content[:cut_at] + text + content[cut_at:]
        kind, _, packed = content.partition(b"\0")
        if kind == b"msgpack":
            parts.update(content=kind + b"\0" + _renamed(packed), checkpoint_id=None)


def _renamed(packed: bytes, *, is_object: bool = False) -> bytes:
    """An object is an extension type that holds `[module, class, ...]`, itself packed."""
    import ormsgpack  # It comes with LangGraph, which wrote the value.

    def renamed_object(code: int, inner: bytes) -> Any:
        is_affected = OLD_MODULE.encode() in inner
        return ormsgpack.Ext(code, _renamed(inner, is_object=True) if is_affected else inner)

    value = ormsgpack.unpackb(packed, ext_hook=renamed_object, option=ormsgpack.OPT_NON_STR_KEYS)
    if is_object and isinstance(value, list) and value[:1] == [OLD_MODULE]:
        value[0] = f"agentstate.{OLD_MODULE}"
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)


def _digest(value: Any) -> str:
    return hashlib.sha256(exact.dumps(value, sort_keys=True).encode()).hexdigest()


def _change(checkpoint: Any, **fields: Any) -> None:
    with pgtrigger.ignore("conversations.Checkpoint:immutable"):
        database.update(checkpoint, **fields)


def _cold_rows(chat: Any) -> Iterator[dict[str, Any]]:
    try:
        for batch in cold.read(chat.cold_file):
            yield from json.loads(batch)
    except Conflict as problem:  # One lost file must not stop an upgrade.
        logger.warning("Chat %s was not checked. %s", chat.pk, problem)


def _thaw(apps: Any, chat: Any) -> None:
    """Retention puts it back into cold storage."""
    if not chat.cold_file:
        return
    try:
        with transaction.atomic():
            cold.restore_rows(chat.cold_file, chat.organisation_id, chat.owner_id)
    except Conflict as problem:
        logger.warning("Chat %s was not repaired. %s", chat.pk, problem)
        return
    apps.get_model("jobs", "Job").objects.create(
        organisation_id=chat.organisation_id,
        kind="file_removal",
        subject=chat.cold_file,
        lane=f"organisation {chat.organisation_id}",
        due_at=clock.Now(),
    )
    database.update(chat, cold_file="")
    about = {"user_id": chat.owner_id, "agent": chat.agent, "conversation_id": chat.pk}
    record("conversation.thawed", chat.organisation_id, **about)


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0003_safe_defaults"),
        ("conversations", "0013_jobs"),
        ("runtime", "0015_jobs"),
    ]

    operations = [migrations.RunPython(repair, elidable=True)]
