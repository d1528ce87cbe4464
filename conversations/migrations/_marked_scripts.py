"""For the migrations that index again the text in scripts whose marks were split wrongly.

They use today's code to split it, since an index is of use only if it agrees with that code.
"""

import json
import logging
import re
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from agentstate.conversations import cold
from agentstate.conversations.messages import Message
from agentstate.core.refusals import Conflict

logger = logging.getLogger(__name__)

AFFECTED = "[\u00ad\u0483-\u1dff\u200c\u200d\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc]"


def messages(apps: Any) -> Iterator[tuple[int, UUID, int, Message]]:
    """Each affected message, in cold storage too, with its checkpoint, conversation and owner."""
    checkpoints = apps.get_model("conversations", "Checkpoint").objects
    ids = list(checkpoints.filter(payload__regex=AFFECTED).values_list("pk", flat=True))
    for start in range(0, len(ids), cold.BATCH):
        batch = checkpoints.filter(pk__in=ids[start : start + cold.BATCH])
        for row in batch.values_list("pk", "branch__conversation", "owner", "payload"):
            yield row[0], row[1], row[2], Message.restored(row[3])

    frozen = apps.get_model("conversations", "Conversation").objects.exclude(cold_file="")
    for pk, owner, name in frozen.values_list("pk", "owner", "cold_file"):
        try:
            for row in (row for batch in cold.read(name) for row in json.loads(batch)):
                if re.search(AFFECTED, row["payload"]):
                    yield row["id"], pk, owner, Message.restored(json.loads(row["payload"]))
        except Conflict as problem:  # One lost file must not stop an upgrade.
            logger.warning("Chat %s keeps its old search terms. %s", pk, problem)
