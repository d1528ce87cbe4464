"""A notice that carries what a worker has just committed, so that a stream need not read it."""

import json
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django.db.models import Model

from agentstate.conversations.models import Checkpoint
from agentstate.core import database
from agentstate.runtime.models import TOKEN_COUNTS, Run, RunStatus
from agentstate.runtime.reporting import live

# Past either of these, the notice says only that something has changed.
MAX_CHECKPOINTS, MAX_BYTES = 20, 100_000

_PREFIX = b"step "
# What a worker changes of its run. The cost goes as text, which keeps all its digits.
_COLUMNS = ["id", "phase", "status", "detail", "epoch", "steps", "failures", "crashes", "output"]
_COLUMNS += [*TOKEN_COUNTS, "cost::text", "worked", "due_at", "claimed_at", "finished_at"]
_NOTICE = f"""
SELECT json_build_object('run', run, 'after', %(after)s::int, 'checkpoints', ARRAY(
    SELECT to_json(checkpoint) FROM conversations_checkpoint checkpoint
    WHERE branch_id = %(branch)s AND position > %(after)s AND run_id = %(run)s ORDER BY position
))::text
FROM (SELECT {", ".join(_COLUMNS)} FROM runtime_run WHERE id = %(run)s) run
"""


def compose(run: Run, *, after: int, position: int) -> bytes:
    """The notice for a run's checkpoints from `after` to `position`. Needs its scope.

    A run that waits or has failed, or that has sub-agents, is shown with more than its own rows.
    """
    is_plain = run.status in {RunStatus.RUNNING, RunStatus.COMPLETED} and not run.has_children
    if not is_plain or position - after > MAX_CHECKPOINTS:
        return live.CHANGED
    row = database.fetch_one(_NOTICE, {"run": run.pk, "branch": run.branch_id, "after": after})
    notice = _PREFIX + row[0].encode() if row else live.CHANGED
    return notice if len(notice) <= MAX_BYTES else live.CHANGED


@dataclass(frozen=True)
class StepNotice:
    run_id: UUID
    run_fields: dict[str, Any]
    after: int  # The branch's length before these checkpoints.
    checkpoints: list[Checkpoint]

    @classmethod
    def parse(cls, notice: bytes) -> Self | None:
        if not notice.startswith(_PREFIX):
            return None
        told = json.loads(notice.removeprefix(_PREFIX))
        fields = _to_python(Run, told["run"])
        checkpoints = [Checkpoint(**_to_python(Checkpoint, row)) for row in told["checkpoints"]]
        return cls(fields.pop("id"), fields, told["after"], checkpoints)

    @property
    def reached(self) -> tuple[int, int]:
        """The run's epoch and the branch's length, by which a run's notices are in order."""
        last = self.checkpoints[-1].position if self.checkpoints else self.after
        return self.run_fields["epoch"], last


def _to_python(model: type[Model], row: dict[str, Any]) -> dict[str, Any]:
    fields = (field for field in model._meta.concrete_fields if field.attname in row)
    return {field.attname: field.to_python(row[field.attname]) for field in fields}
