"""An agent's view of its own record with one user."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Q, QuerySet

from agentstate.accounts import scope
from agentstate.approvals import lifecycle
from agentstate.approvals.models import ApprovalRequest, Status
from agentstate.conversations import masks
from agentstate.core import clock, exact
from agentstate.documents import quotes
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.models import Run, ToolCall
from agentstate.runtime.models.undos import UNDONE
from agentstate.runtime.transitions import CallStatus

LOOK_BACK = 200  # How many of the latest requests `approval` looks through.


@dataclass(frozen=True)
class PastApproval:
    status: str
    arguments: dict[str, Any]
    at: datetime
    comment: str

    @property
    def approved(self) -> bool:
        return self.status in {"approved", "executed", "failed"}


@dataclass(frozen=True)
class PastCall:
    at: datetime
    result: str | None


class Record:
    """`ctx.record` and `turn.record`. Where memory is off, it sees only this conversation."""

    def __init__(self, run: Run, digest: Callable[..., str], *, sees_other_chats: bool) -> None:
        self._run, self._digest, self._sees_other_chats = run, digest, sees_other_chats

    @off_loop
    def approval(self, tool: str, arguments: dict[str, Any] | None = None) -> PastApproval | None:
        """The latest such request, with `status`, `approved`, `arguments`, `comment` and `at`.
        It permits nothing now."""
        run, wanted = self._run, (arguments or {}).items()
        with scope.of_member(run.sender):
            asked = ApprovalRequest.objects.filter(
                self._reach(), requester=run.sender, agent=run.agent, tool=exact.clean(tool)
            ).filter(self._by_now("created_at"))
            for request in asked.defer("schema", "reason").order_by("-created_at")[:LOOK_BACK]:
                known = masks.unmask(request.arguments, run)  # Another chat's masks stay.
                if all(known.get(name) == value for name, value in wanted):
                    if run.replay and (request.decided_at or run.replay.at) > run.replay.at:
                        request.status, request.decided_at = Status.PENDING, None
                    comment = "" if request.is_pending else lifecycle.decision_of(request).comment
                    at = request.decided_at or request.created_at
                    return PastApproval(request.status, known, at, comment)
        return None

    @off_loop
    def recent_call(
        self, tool: str, arguments: dict[str, Any], within: timedelta = timedelta(hours=1)
    ) -> PastCall | None:
        """The latest such call that succeeded and was not undone, with `result` and `at`."""
        with scope.of_member((run := self._run).sender):
            same = self._calls().filter(
                ~(UNDONE & self._by_now("undo__finished_at")),
                tool=tool,
                digest=self._digest(tool, arguments),
                status=CallStatus.SUCCEEDED,
                finished_at__gt=(run.replay.at if run.replay else clock.Now()) - within,
            )
            if not (call := same.order_by("-finished_at").first()):
                return None
            result = call.result()
        if call.conversation_id != run.conversation_id and _may_quote_documents(call):
            result = None
        said = masks.Masks(self._run).unmask_message(result).content if result else None
        return PastCall(call.finished_at or call.created_at, said)

    @off_loop
    def tools(self) -> dict[str, dict[str, int]]:
        """How often each tool has `succeeded` and `failed` for this user."""
        counts = {name: Count("pk", filter=Q(status=name)) for name in ("succeeded", "failed")}
        with scope.of_member(self._run.sender):
            ended: Any = self._calls().filter(status__in=counts).values("tool").annotate(**counts)
            return {row["tool"]: {n: row[n] for n in counts} for row in ended.order_by("tool")}

    def _calls(self) -> QuerySet[ToolCall]:
        run = self._run
        theirs = ToolCall.objects.filter(run__sender=run.sender, run__agent=run.agent)
        return theirs.filter(self._reach(), self._by_now("finished_at"))

    def _by_now(self, column: str) -> Q:
        """In a rehearsal, a filter that hides what happened after the recorded turn began."""
        return Q(**{f"{column}__lte": self._run.replay.at}) if self._run.replay else Q()

    def _reach(self) -> Q:
        here = Q(conversation=self._run.conversation_id)
        if not self._sees_other_chats:
            return here
        if speaker := self._run.conversation.speaker:
            return here | Q(conversation__speaker=speaker, conversation__private=False)
        return here | ~(Q(conversation__private=True) | Q(conversation__speaker__gt=""))


def _may_quote_documents(call: ToolCall) -> bool:
    """Passages stay in the chat that was given them, where their readers are checked."""
    with scope.of_organisation(call.organisation_id):
        if call.child_id:
            return quotes.has_any(call.conversation_id)
        return quotes.was_given_to(call.conversation_id, call.pk)
