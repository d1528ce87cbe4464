"""One try of a candidate at one recorded turn. It goes round `engine.loop` like any run, but on a
stage that saves nothing, and that answers calls from the record."""

import copy
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, NoReturn

from agentstate.accounts import scope
from agentstate.conversations import history, states
from agentstate.conversations.changes import Gone
from agentstate.conversations.masks import Masks
from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Checkpoint
from agentstate.conversations.tips import Tip, UnsavedTip
from agentstate.core.database import OUTAGES
from agentstate.core.leases import LeaseLost
from agentstate.core.refusals import NotAllowed
from agentstate.memory import recollections
from agentstate.runtime.calls import expiries, gates, ledger
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.context import secrets
from agentstate.runtime.definitions import tools
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers.choosing import Step
from agentstate.runtime.engine import loop, readiness
from agentstate.runtime.errors import ModelUnusable, StepFailed, TryLater
from agentstate.runtime.llm.spending import Payer
from agentstate.runtime.models import Replay, Run
from agentstate.runtime.rehearsal.findings import Finding, Kind
from agentstate.runtime.rehearsal.matching import Asked, Matcher
from agentstate.runtime.rehearsal.recordings import RecordedCall, RecordedTurn
from agentstate.runtime.reporting.live import Draft
from agentstate.runtime.transitions import CallStatus

logger = logging.getLogger(__name__)

LONGEST_WAIT = timedelta(minutes=5)  # For a provider that asks us to come back later.


class Stage:
    """Both the `StepLease` and the `Stage` of the loop."""

    def __init__(
        self,
        turn: RecordedTurn,
        agent: Agent,
        *,
        masks: Masks,
        rejected: Sequence[RecordedCall],
        payer: Payer,
        lost: threading.Event,
    ) -> None:
        """Needs the organisation's scope."""
        self.turn, self.agent, self.payer, self.lost = turn, agent, payer, lost
        self.replay = Replay(agent, turn.positions, turn.before.position, turn.began_at)
        self.run = _unsaved_run(turn, self.replay)
        self.tip: Tip = UnsavedTip.at(turn.branch, turn.before.position, masks)
        self.tip.in_memory += turn.latest_before
        self.replies: list[tuple[Message, list[Asked]]] = []
        self.has_answered = self._has_ended = False
        self._matcher = Matcher(turn, agent, masks, rejected)
        self._began = time.monotonic()

    def play(self) -> list[Finding]:
        """Run the candidate through the turn, as far as the record goes.

        Call it outside a transaction.
        """
        findings = self._matcher.findings
        refusal = tools.hosted.set(_refuse_direct_call)
        try:
            self.agent = self._matcher.agent = loop.equipped(self, self.agent)
            self.tip.upgrade(
                self._migrated(self.tip.state, self.turn.before), self.agent.state_version
            )
            while not (self._has_ended or self._is_past_the_record()):
                self._go_on_with_retries()
        except (ModelUnusable, LeaseLost, Gone, *OUTAGES):
            raise
        except StepFailed as problem:
            said = secrets.redactor(self.run).redact(str(problem))
            findings.append(Finding(Kind.FAILURE, note=said))
        except Exception:  # One odd turn must not keep the others from being rehearsed.
            logger.exception("A turn of chat %s could not be rehearsed.", self.run.conversation_id)
            findings.append(Finding(Kind.FAILURE, note=loop.OUR_FAULT))
        finally:
            tools.hosted.reset(refusal)
        self._matcher.close(has_answered=self.has_answered)
        if self.has_answered and self.turn.is_whole:
            then, now = self._text(self.turn.replies[-1][0]), self._text(self.replies[-1][0])
            findings += [] if then == now else [Finding(Kind.ANSWER, "", then, now)]
        return findings

    # What the loop needs of a stage.

    def save(self, step: Step) -> None:
        self.tip.append(step.message, step.state)
        self.replies.append((step.message, []))
        self.run.steps += 1
        self.count_tokens(step.message.tokens)
        self.has_answered = self._has_ended = step.is_last

    def answer_calls(self) -> None:
        assert self.tip.asking
        asked = self.replies[-1][1]
        asked += [self._gated(call) for call in self.tip.asking.calls]
        self._matcher.compare(asked)
        for recorded in asked:
            if recorded.result:
                self._take(recorded.result)
            elif recorded.refusal and not recorded.match:
                self.tip.append(self.tip.result(recorded.refusal.status, recorded.refusal.content))
            else:
                self._has_ended = True
                return

    # What a driver needs of a lease.

    @property
    def worked(self) -> timedelta:
        return timedelta(seconds=time.monotonic() - self._began)

    def fenced(self, *, is_news: bool = True) -> AbstractContextManager[None]:
        return nullcontext()

    def new_draft(self) -> Draft:
        return Draft()

    def count_tokens(self, tokens: tuple[int, int]) -> None:
        self.run.input_tokens += tokens[0]
        self.run.output_tokens += tokens[1]

    def _go_on_with_retries(self) -> None:
        """Take a step, retrying a provider's temporary errors, which are not the
        candidate's fault."""
        for failures in range(1, loop.MAX_MODEL_TRIES + 1):
            try:
                loop.go_on(self, self.agent, self)
                return
            except TryLater as problem:
                delay = loop.delay_after(problem, failures)
                if failures == loop.MAX_MODEL_TRIES or delay > LONGEST_WAIT:
                    raise ModelUnusable(str(problem)) from problem
                if self.lost.wait(delay.total_seconds()):
                    raise LeaseLost from None
                self._began += delay.total_seconds()

    def _is_past_the_record(self) -> bool:
        """True if the recorded turn was cut short and has no further step to compare with."""
        is_level = len(self.replies) >= len(self.turn.replies) and not self._matcher.left
        return is_level and not (self.turn.is_whole or self.tip.asking)

    def _gated(self, call: Call) -> Asked:
        """Check the call as a real one is checked, but file no request."""
        tool = self.agent.find_tool(call.tool)
        entry = ledger.entry(self.run, call, self.tip.position + 1, self.agent.version, tool)
        valid = gates.validate(self.agent, entry, self.tip.state)
        if isinstance(valid, Outcome):
            return Asked(call, call.data, refusal=valid)
        valid.masked(self.run, self.tip.masks)  # A default may be sensitive too.
        try:
            with scope.of_organisation(self.run.organisation_id):
                review = valid.review(self.run.organisation_id)
        except NotAllowed:
            return Asked(call, valid.arguments, is_blocked=True)
        try:
            undo = expiries.plan(valid.tool, entry, valid.arguments, self.tip.state)
        except NotAllowed as error:
            return Asked(call, call.data, refusal=Outcome(CallStatus.FAILED, f"Not run. {error}"))
        return Asked(call, valid.arguments, review or valid.approval, undo=undo)

    def _take(self, result: Checkpoint) -> None:
        """Add a recorded result, with what its tool did to the state."""
        said, state = result.message, None
        more: dict[str, Any] = {
            "note": said.note,
            "attachments": said.attachments,
            "author": said.author,
        }
        more["from_documents"] = said.from_documents
        if result.state_change:
            with scope.of_organisation(self.run.organisation_id):
                before = history.state_at(self.turn.branch, result.position - 1)
            after = states.replay([{"snapshot": before}, result.state_change])
            before, after = (self._migrated(state, result) for state in (before, after))
            state = states.replay([{"snapshot": self.tip.state}, states.change(1, before, after)])
        outcome = said.outcome or CallStatus.SUCCEEDED  # An import does not say.
        self.tip.append(self.tip.result(outcome, said.content or "", **more), state)
        self.replay.reached = max(self.replay.reached, result.position)
        self.replay.at = max(self.replay.at, result.created_at)

    def _migrated(self, state: states.State, at: Checkpoint) -> states.State:
        if state and at.state_version > self.agent.state_version:
            raise StepFailed(f"The chat has version {at.state_version} of the agent's state.")
        try:
            unmasked = self.tip.masks.unmask(state)
            return readiness.migrated(self.agent, unmasked, at.state_version) if state else {}
        except LookupError as error:
            raise StepFailed(str(error)) from error

    def _text(self, reply: Message) -> str:
        return self.tip.masks.unmask_text(reply.content or "").strip()


def _unsaved_run(turn: RecordedTurn, replay: Replay) -> Run:
    recorded, chat = turn.run, copy.copy(turn.branch.conversation)
    if recorded and chat.shared and recollections.was_given_any(recorded.pk):
        chat.shared = False  # It was shared later, so the turn had memory.
    if turn.branch.caller_id:
        chat.private = True  # A sub-agent has no memory either.
    run = Run(
        **chat.ownership,
        conversation=chat,
        branch=turn.branch,
        agent=replay.agent.name,
        sender=turn.sender,
        own_context=recorded and recorded.own_context,
        asked_with=recorded and recorded.asked_with,
    )
    run.replay = replay
    return run


def _refuse_direct_call(tool: tools.Tool, arguments: dict[str, Any]) -> NoReturn:
    raise StepFailed(f"Its own code called the tool {tool.name}, and a rehearsal runs no tool.")
