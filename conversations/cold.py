"""Cold storage: an idle conversation's checkpoints, as one compressed file of JSON Lines.

The file is written before the transaction that deletes the rows commits, and removed only after
the one that restores them, so a crash at any point leaves one whole copy in use.
"""

import gzip
import hashlib
import tempfile
import uuid
from collections.abc import Iterator
from itertools import islice

from django.core.files import File
from django.core.files.storage import default_storage
from django.db import connection

from agentstate.conversations import storage
from agentstate.conversations.changes import record_change
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.core.refusals import Conflict

BATCH = 500

# PostgreSQL writes and reads the rows itself. The two JSON columns travel as text, to the letter.
_READ = """
SELECT position, to_json(c)::text FROM (
    SELECT id, branch_id, created_at, run_id, position, covers, state_version, imported,
        agent_version, payload::text, state_change::text
    FROM conversations_checkpoint WHERE branch_id = %s AND position > %s ORDER BY position LIMIT %s
) c
"""
_RESTORE = """
INSERT INTO conversations_checkpoint (
    organisation_id, owner_id, id, branch_id, created_at, run_id, position, covers, state_version,
    imported, agent_version, payload, state_change
)
SELECT %s, %s, id, branch_id, created_at, run_id, position, covers, state_version,
    imported, agent_version, payload::json, state_change::json
FROM json_to_recordset(%s) AS c(
    id bigint, branch_id bigint, created_at timestamptz, run_id uuid, position int, covers int,
    state_version int, imported boolean, agent_version text, payload text, state_change text
)
"""


def freeze(conversation: Conversation) -> None:
    """Move a conversation to cold storage. The caller holds its lock, and knows it is idle."""
    branch_ids = list(conversation.branches.values_list("pk", flat=True))
    with tempfile.TemporaryFile() as file, connection.cursor() as cursor:
        with gzip.open(file, "wt", encoding="utf-8") as lines:
            for branch_id in branch_ids:
                position = 0
                while rows := cursor.execute(_READ, [branch_id, position, BATCH]).fetchall():
                    lines.writelines(f"{row}\n" for _, row in rows)
                    position = rows[-1][0]
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        # Not named .gz: that would be stored as an encoding, which some stores undo on the way out.
        name = f"{conversation.folder}/{uuid.uuid4().hex[:8]}-{digest}.cold"
        name = default_storage.save(name, File(file))
    try:
        next(read(name), None)  # The rows go only once the file has come back whole.
    except Conflict:
        default_storage.delete(name)
        raise
    conversation.cold_file = name
    conversation.save(update_fields=["cold_file"])
    Checkpoint.objects.filter(branch__in=branch_ids).delete()
    record_change("conversation.frozen", conversation, None, facts={"sha256": digest})


def thaw(conversation: Conversation) -> None:
    """Restore a conversation from cold storage, if it is there. The caller holds its lock."""
    if not (name := conversation.cold_file):
        return
    restore_rows(name, conversation.organisation_id, conversation.owner_id)
    conversation.cold_file = ""
    conversation.save(update_fields=["cold_file"])
    storage.discard(conversation.organisation_id, name)
    record_change("conversation.thawed", conversation, None)


def restore_rows(name: str, organisation_id: int, owner_id: int) -> None:
    with connection.cursor() as cursor:
        for batch in read(name):
            cursor.execute(_RESTORE, [organisation_id, owner_id, batch])


def read(name: str) -> Iterator[str]:
    """The checkpoints in a cold file, some at a time, each batch as a JSON list."""
    try:
        with default_storage.open(name) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() not in name:
                raise OSError("its content has changed")
            file.seek(0)
            with gzip.open(file, "rt", encoding="utf-8", newline="\n") as lines:
                while batch := list(islice(lines, BATCH)):
                    yield f"[{','.join(batch)}]"
    except OSError as error:
        cause = error.strerror or error
        raise Conflict(
            f"This conversation's file in cold storage cannot be read: {cause}."
        ) from error
