"""The life of a tool call, as one table.

A worker and an outside program both read it to decide what follows an attempt. A trigger made from
it refuses any other change to the ledger, whether by the ORM or by SQL.
"""

from typing import Literal, get_args

from django.db.models import TextChoices

EffectKind = Literal["read", "idempotent", "transactional", "once"]


class CallStatus(TextChoices):
    PENDING = "pending"
    STARTED = "started"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


AWAITING_RESULT = [CallStatus.STARTED, CallStatus.UNKNOWN]

ANY = {*get_args(EffectKind), ""}  # A call to a tool that does not exist has no kind.
LASTING = {"once", "idempotent"}  # No rollback undoes what they do.

# From one status to another, for calls with these kinds of effect.
TRANSITIONS: dict[tuple[str, str], set[str]] = {
    ("pending", "started"): ANY,  # It passed the gates. This commits before the tool runs.
    ("pending", "succeeded"): {"read"},  # The cache had its result, or its wait ended.
    ("pending", "failed"): ANY,  # It is invalid, or an admin has blocked its tool.
    ("pending", "rejected"): ANY,
    ("pending", "expired"): ANY,
    ("pending", "cancelled"): ANY,  # Its request was withdrawn, or its run was stopped.
    ("started", "succeeded"): ANY,
    ("started", "failed"): ANY,
    ("started", "pending"): ANY,  # It failed and will be retried, so it passes the gates again.
    ("started", "started"): ANY - {"once"},  # It was cut off, and is safe to repeat.
    ("started", "unknown"): LASTING,  # It was cut off, and will not be repeated.
    ("started", "cancelled"): ANY - LASTING,  # Its run was stopped, and it changed nothing.
    ("unknown", "succeeded"): ANY,  # An admin, a reconcile function or a late result says so.
    ("unknown", "failed"): ANY,
    ("unknown", "started"): {"idempotent"},  # Its stopped run is retried.
    ("unknown", "unknown"): ANY,  # Its run is stopped before anyone knows.
}
