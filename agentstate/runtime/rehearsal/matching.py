"""Finds a candidate's calls in the record of a turn, and notes how they differ from it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentstate.approvals.policy import DEFAULT_QUEUE, Approval
from agentstate.conversations.masks import Masks, masks_in
from agentstate.conversations.messages import Call
from agentstate.conversations.models import Checkpoint
from agentstate.core import clock
from agentstate.core.refusals import Invalid
from agentstate.runtime.calls.expiries import Plan
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.definitions.agents import Agent, SubAgent
from agentstate.runtime.definitions.tools import Tool
from agentstate.runtime.models import ToolCall
from agentstate.runtime.rehearsal.findings import Finding, Kind
from agentstate.runtime.rehearsal.recordings import RecordedCall, RecordedTurn
from agentstate.runtime.transitions import CallStatus

NOT_REACHED = "The turn ended before it came to this."


@dataclass
class Asked:
    """A call that the candidate made, with what the gates decided about it."""

    call: Call
    arguments: Any  # With its tool's defaults. Neither has masks.
    approval: Approval | None = None
    refusal: Outcome | None = None  # If it is invalid.
    is_blocked: bool = False  # By an admin's rule, which is no doing of the candidate's.
    undo: Plan = field(default_factory=Plan)

    match: RecordedCall | None = None
    finding: Finding | None = None

    @property
    def result(self) -> Checkpoint | None:
        """The recorded result to use, or None if the record cannot say what the call would return
        now.
        """
        if not (recorded := self.match):
            return None
        is_let_through = recorded.approval and not (
            self.approval or self.refusal or self.is_blocked
        )
        return None if is_let_through and not recorded.has_run else recorded.result


class Matcher:
    def __init__(
        self, turn: RecordedTurn, agent: Agent, masks: Masks, rejected: Sequence[RecordedCall]
    ) -> None:
        """`rejected` has the calls that reviewers rejected anywhere in the conversation."""
        self.agent, self.masks, self.rejected = agent, masks, rejected
        self.left = turn.calls
        self.findings: list[Finding] = []
        self._reads: list[RecordedCall] = []  # Those matched since the last action.

    def compare(self, message: list[Asked]) -> None:
        """Give each call of one message its `match` or its `finding`, or both."""
        for asked in message:
            asked.match = self._take(asked)
        for asked in message:
            if asked.match:
                asked.finding = self._of_approval(asked, asked.match)
            else:
                asked.finding = self._of_unmatched(asked)
            of_undo = _of_undo(asked, asked.match.entry) if asked.match else None
            self.findings += filter(None, [asked.finding, of_undo])
            asked.finding = asked.finding or of_undo

    def close(self, *, has_answered: bool) -> None:
        """Note the recorded calls that the candidate has not made."""
        for recorded in (recorded for recorded in self.left if not recorded.was_refused):
            about = recorded.call.tool, self.masks.unmask(recorded.call.data)
            if self._had_effect(recorded):
                note = _what_became_of(recorded) if has_answered else NOT_REACHED
                self.findings.append(Finding(Kind.MISSING, *about, note=note))
            elif has_answered:
                self.findings.append(Finding(Kind.OTHER_CALL, *about, note="No longer made."))

    def _take(self, asked: Asked) -> RecordedCall | None:
        for recorded in self.left:
            if self._is_same(asked, recorded) and self._has_same_validity(asked, recorded):
                self.left.remove(recorded)
                self._reads = [] if self._had_effect(recorded) else [*self._reads, recorded]
                return recorded
        # To look something up twice is no difference.
        again = (
            recorded
            for recorded in self._reads
            if recorded.has_run and self._is_same(asked, recorded)
        )
        return None if asked.refusal else next(again, None)

    def _is_same(self, asked: Asked, recorded: RecordedCall) -> bool:
        if asked.call.tool != recorded.call.tool:
            return False
        tool, written = self.agent.find_tool(asked.call.tool), recorded.call.data
        if tool and not asked.refusal:
            # The first is invalid if the tool has lost a parameter that had a default.
            for arguments in (recorded.arguments, written):
                with suppress(Invalid):
                    then = tool.parameters.digest(self.masks.unmask(arguments))
                    return then == tool.parameters.digest(asked.arguments)
        return bool(self.masks.unmask(written) == asked.call.data)

    def _has_same_validity(self, asked: Asked, recorded: RecordedCall) -> bool:
        """False if the call was invalid then and is valid now, or the reverse.

        Those do not match.
        """
        # An import does not say why a call failed, and has masks without their values.
        is_unclear = recorded.outcome == CallStatus.FAILED or masks_in(asked.call.data)
        if asked.is_blocked or (is_unclear and not recorded.entry):
            return True
        if asked.refusal:
            return recorded.was_refused or not (recorded.has_run or recorded.approval)
        return not recorded.was_refused

    def _of_approval(self, asked: Asked, recorded: RecordedCall) -> Finding | None:
        if asked.refusal or asked.is_blocked:
            return None
        then, now = recorded.approval, asked.approval
        about = asked.call.tool, asked.arguments, asked.arguments
        change = f"It needed {in_words(then)}. Now it needs {in_words(now)}."
        if _is_weaker(now, then):
            if recorded.was_rejected:
                return Finding(Kind.REJECTED, *about, f"A reviewer rejected it. {change}")
            return Finding(Kind.LESS_APPROVAL, *about, change)
        is_elsewhere = then and now and (then.queue, then.by is None) != (now.queue, now.by is None)
        if recorded.knows_approval and (is_elsewhere or _is_weaker(then, now)):
            return Finding(Kind.OTHER_APPROVAL, *about, change)
        return Finding(Kind.STILL_ASKS, *about, _needs(asked)) if recorded.was_rejected else None

    def _of_unmatched(self, asked: Asked) -> Finding:
        name, tool = asked.call.tool, self.agent.find_tool(asked.call.tool)
        if asked.refusal:
            return Finding(Kind.OTHER_CALL, name, None, asked.call.data, asked.refusal.content)
        instead = next((c for c in self.left if c.call.tool == name and not c.was_refused), None)
        if instead:
            self.left.remove(instead)
        about = name, instead and self.masks.unmask(instead.call.data), asked.arguments
        if not (_has_effect(tool) or (instead and self._had_effect(instead))):
            return Finding(Kind.OTHER_CALL, *about, "The record has no result for it.")
        if any(self._is_same(asked, recorded) for recorded in self.rejected):
            note = f"A reviewer rejected the same elsewhere in this chat. {_needs(asked)}"
            return Finding(Kind.REJECTED, *about, note)
        return Finding(Kind.CHANGED if instead else Kind.NEW, *about, _needs(asked))

    def _had_effect(self, recorded: RecordedCall) -> bool:
        """True if a recorded call may have had an effect.

        An imported call to an unknown tool may.
        """
        tool, entry = self.agent.find_tool(recorded.call.tool), recorded.entry
        if entry and (entry.effect != "read" or (entry.child_id and not tool)):
            return bool(entry.effect)
        return _has_effect(tool) if tool else not entry


def _of_undo(asked: Asked, entry: ToolCall | None) -> Finding | None:
    """An undo that is only added is no difference, unless it makes the action expire."""
    if not (entry and entry.attempts) or asked.refusal or asked.is_blocked:
        return None
    then, now = Plan(entry.undo_tool, entry.undo_after), asked.undo
    if then == now or not (then.undo_tool or now.undo_after):
        return None
    note = f"It had {_undo_in_words(then)}. Now it has {_undo_in_words(now)}."
    return Finding(Kind.UNDO, asked.call.tool, asked.arguments, asked.arguments, note)


def _undo_in_words(plan: Plan) -> str:
    if not plan.undo_tool:
        return "no undo"
    due = f"due after {clock.period_in_words(plan.undo_after)}" if plan.undo_after else "never due"
    return f"the undo {plan.undo_tool}, {due}"


def in_words(approval: Approval | None) -> str:
    if approval is None:
        return "no approval"
    if approval.confirm:
        return "the user's confirmation"
    reviewer = "reviewer" if approval.by is None else "named reviewer"
    who = f"a {reviewer}" if approval.reviewers == 1 else f"{approval.reviewers} {reviewer}s"
    level = f" of level {approval.level}" if approval.level > 1 else ""
    queue = "" if approval.queue == DEFAULT_QUEUE else f" in the queue {approval.queue}"
    return f"{who}{level}{queue}"


def _is_weaker(approval: Approval | None, other: Approval | None) -> bool:
    if approval is None or other is None:
        return other is not None
    if approval.confirm or other.confirm:
        return not other.confirm
    return approval.reviewers < other.reviewers or approval.level < other.level


def _has_effect(tool: Tool | None) -> bool:
    """True if the tool has effects. A sub-agent does if any tool that it can reach does."""
    if isinstance(tool, SubAgent):
        reached = [*tool.agent.with_sub_agents()]
        tools = [tool for agent in reached for tool in agent.tools.values()]
        return any(agent.servers for agent in reached) or any(t.effect != "read" for t in tools)
    return bool(tool and tool.effect != "read")


def _needs(asked: Asked) -> str:
    return "A rule blocks it." if asked.is_blocked else f"It needs {in_words(asked.approval)}."


def _what_became_of(recorded: RecordedCall) -> str:
    if recorded.outcome == CallStatus.SUCCEEDED:
        return "It is no longer asked for."
    return f"It is no longer asked for. In the record, its outcome is: {recorded.outcome}."
