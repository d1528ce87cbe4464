"""Whether a request that starts a run repeats an earlier one, or only reuses its key."""

import hashlib
from dataclasses import dataclass
from typing import Any

from agentstate.accounts.models import Member
from agentstate.conversations.models import Branch, Conversation
from agentstate.core import exact
from agentstate.core.refusals import Conflict
from agentstate.runtime.models import Run


@dataclass(frozen=True)
class Submission:
    sender: Member
    key: str
    content: str | None
    rest: dict[str, Any]  # All else that it says.

    @property
    def columns(self) -> dict[str, str]:
        return {"idempotency_key": self.key, "input_digest": _digest([self.content, self.rest])}

    def earlier_run(
        self, conversation: Conversation, *, branch: Branch | None = None, agent: str = ""
    ) -> Run | None:
        """The run that this request repeats, if any. Raises if the key was used for another."""
        run = conversation.runs.filter(idempotency_key=self.key).first() if self.key else None
        if run is None:
            return None
        as_in_first_release = "" if self.content is None else _digest(self.content)
        if (
            run.sender_id != self.sender.pk
            or run.input_digest not in {self.columns["input_digest"], as_in_first_release}
            or (branch and branch.pk != run.branch_id)
            or (agent and agent != run.agent)
        ):
            raise Conflict("This idempotency key was used for another message.")
        return run


def _digest(value: Any) -> str:
    return hashlib.sha256(exact.dumps(value, sort_keys=True).encode()).hexdigest()
