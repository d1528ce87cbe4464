"""A conversation's record, as turns: each is the agent's replies and calls up to the next input."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from agentstate.accounts.models import Member
from agentstate.approvals.policy import Approval, NamedInQueue
from agentstate.conversations import history
from agentstate.conversations.importing.trees import NO_RESULT
from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.runtime.models import Run, RunKind, RunStatus, ToolCall
from agentstate.runtime.transitions import CallStatus

_BETWEEN_TURNS = {"user", "state", "system"}


@dataclass(eq=False)
class RecordedCall:
    call: Call  # As the agent asked for it, with masks.
    result: Checkpoint | None  # None if it has none yet.
    entry: ToolCall | None  # None if it was imported, so that only its messages are known.

    @property
    def arguments(self) -> object:
        """The call's arguments, with the defaults that its tool had then, but without a reviewer's
        edit.
        """
        entry, asked = self.entry, self.call.data
        request = entry and (entry.approval or entry.confirmation)
        if not entry or (request and request.revision > 1):
            return asked
        whole = request.arguments if request else entry.arguments
        return whole | asked if isinstance(whole, dict) and isinstance(asked, dict) else asked

    @property
    def outcome(self) -> str:
        if self.result:
            return self.result.message.outcome or CallStatus.SUCCEEDED
        return CallStatus.PENDING

    @property
    def has_run(self) -> bool:
        if not self.entry:
            return self.outcome in {CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.UNKNOWN}
        return bool(self.entry.started_at or self.entry.cache_hit)

    @property
    def was_refused(self) -> bool:
        """Whether it was invalid or blocked, so that nobody was asked and nothing ran."""
        return self.outcome == CallStatus.FAILED and not (self.has_run or self.approval)

    @property
    def was_rejected(self) -> bool:
        """True if a reviewer rejected the call. A user's own refusal does not count."""
        return self.outcome == CallStatus.REJECTED and bool(not self.entry or self.entry.approval)

    @property
    def approval(self) -> Approval | None:
        """The least approval that the call needed.

        An edit or an escalation may have raised its terms.
        """
        if not self.entry:  # Only our own export tells of rejections, and of no more.
            return Approval(confirm=True) if self.was_rejected else None
        if (request := self.entry.approval) and not request.is_confirmation:
            if request.revision > 1:
                return Approval()
            by = () if request.is_named else None  # Not the names: a user's manager may change.
            if not request.queue:
                return Approval(reviewers=request.reviewers, by=by)
            kind = NamedInQueue if request.is_named else Approval
            return kind(request.queue.name, request.level, request.reviewers, by=by)
        is_confirmed = self.entry.confirmation and not self.entry.confirms_repeat
        return Approval(confirm=True) if is_confirmed else None

    @property
    def knows_approval(self) -> bool:
        """True if `approval` is exactly what the call needed.

        A stopped call may have met no gate.
        """
        entry = self.entry
        if not entry or entry.confirms_repeat:
            return False
        return entry.approval.revision == 1 if entry.approval else self.has_run


@dataclass
class RecordedTurn:
    branch: Branch
    asked: Message  # The user's latest message.
    path: list[Checkpoint]  # What its branch holds, from the checkpoint at its fork.
    run: Run | None  # None if it was imported.
    sender: Member
    positions: range
    agent_version: str
    replies: list[tuple[Message, list[RecordedCall]]]

    @property
    def before(self) -> Checkpoint:
        """The checkpoint just before this turn."""
        return self.path[self.positions.start - self.path[0].position - 1]

    @property
    def latest_before(self) -> list[Checkpoint]:
        count = self.positions.start - self.path[0].position
        return self.path[max(0, count - history.WINDOW) : count]

    @property
    def began_at(self) -> datetime:
        """When the turn began. For a regenerated turn, that is long after the message that it
        answers.
        """
        started_at = self.run and self.run.started_at
        return max(self.before.created_at, started_at or self.before.created_at)

    @property
    def calls(self) -> list[RecordedCall]:
        return [call for _, calls in self.replies for call in calls]

    @property
    def is_whole(self) -> bool:
        """True if the turn reached its answer, and was not stopped, cut off or left waiting."""
        has_ended = not self.run or self.run.status == RunStatus.COMPLETED
        return has_ended and not self.replies[-1][0].calls

    @property
    def tokens(self) -> int:
        return sum(sum(reply.tokens) for reply, _ in self.replies)


def turns_of(conversation: Conversation) -> list[RecordedTurn]:
    """The turns on every branch, including sub-agents'.

    Needs the organisation's scope and a warm chat.
    """
    runs = conversation.runs.in_bulk()
    senders = Member.objects.in_bulk(
        {conversation.owner_id, *(run.sender_id for run in runs.values())}
    )
    entries = entries_of(conversation)
    # Otherwise a reply without a run is history that a client has brought, and no agent's turn.
    has_own = any(run.kind == RunKind.AGENT for run in runs.values())
    is_from_elsewhere, found = conversation.import_key or not has_own, []
    for branch in conversation.branches.order_by("number"):
        path = [*history.read(branch, max(branch.fork_position, 1))]
        for asked, steps in _stretches(branch, path):
            run = runs.get(steps[0].run_id) if steps[0].run_id else None
            sender = senders[run.sender_id if run else conversation.owner_id]
            if not sender.erased and (run.kind == RunKind.AGENT if run else is_from_elsewhere):
                version, replies = steps[0].agent_version, _replies(steps, entries)
                positions = range(steps[0].position, steps[-1].position + 1)
                found.append(
                    RecordedTurn(branch, asked, path, run, sender, positions, version, replies)
                )
    return found


def entries_of(conversation: Conversation) -> dict[tuple[int, int], ToolCall]:
    """The conversation's calls, by the branch and position of each result."""
    calls = conversation.calls.select_related("approval__queue", "confirmation__queue")
    return {(call.branch_id, call.position): call for call in calls}


def _stretches(
    branch: Branch, path: list[Checkpoint]
) -> Iterator[tuple[Message, list[Checkpoint]]]:
    """The turns stored on this branch itself, each with the user's message before it."""
    inherited = history.last_from_user(branch, branch.fork_position)
    asked = inherited.message if inherited else None
    turn: tuple[Message, list[Checkpoint]] | None = None
    for checkpoint in (
        checkpoint for checkpoint in path if checkpoint.position > branch.fork_position
    ):
        role = checkpoint.message.role
        is_other_run = turn and role == "assistant" and checkpoint.run_id != turn[1][0].run_id
        if turn and (role in _BETWEEN_TURNS or is_other_run):
            yield turn
            turn = None
        if role == "user":
            asked = checkpoint.message
        elif turn:
            turn[1].append(checkpoint)
        elif asked and role == "assistant":
            turn = (asked, [checkpoint])
    if turn:
        yield turn


def _replies(
    steps: list[Checkpoint], entries: dict[tuple[int, int], ToolCall]
) -> list[tuple[Message, list[RecordedCall]]]:
    at = {step.position: step for step in steps}
    replies: list[tuple[Message, list[RecordedCall]]] = []
    stopped: list[RecordedCall] = []
    for asking in (step for step in steps if step.message.role == "assistant"):
        calls = [
            RecordedCall(call, at.get(position), entries.get((asking.branch_id, position)))
            for position, call in enumerate(asking.message.calls, start=asking.position + 1)
        ]
        # A retry asks again for what a stop cut off. That is no step of the agent's.
        if stopped and [recorded.call for recorded in stopped] == [
            recorded.call for recorded in calls
        ]:
            earlier = replies[-1][1]
            earlier[:] = [*(recorded for recorded in earlier if recorded not in stopped), *calls]
        else:
            replies.append((asking.message, calls))
        stopped = [recorded for recorded in calls if _was_stopped(recorded)]
    for _, calls in replies:
        for recorded in calls:
            is_missing = recorded.result and recorded.result.message.content == NO_RESULT
            if is_missing or recorded in stopped:
                recorded.result = None
    return replies


def _was_stopped(recorded: RecordedCall) -> bool:
    """True if the call was stopped.

    If it was retried, its ledger entry moved to the later message.
    """
    if recorded.entry:
        return recorded.entry.stopped
    return bool(recorded.result and not recorded.result.imported)
