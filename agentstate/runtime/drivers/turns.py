"""One step of an agent: what it is shown, and what it answers."""

import logging
import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from django.db import InterfaceError, OperationalError

from agentstate.accounts import scope
from agentstate.conversations import state as states
from agentstate.conversations.messages import Call, Message
from agentstate.memory.recall import Recalled
from agentstate.runtime.calls import invocation
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.context import effects
from agentstate.runtime.context.remembering import Memory
from agentstate.runtime.context.track_record import Record
from agentstate.runtime.definitions.agents import Agent, Reply, Step
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.reporting.live import Draft

logger = logging.getLogger(__name__)

MAX_CALLS = 128


class StepFailed(Exception):
    """The run cannot go on. The sentence is shown to the user."""


class TryLater(Exception):
    def __init__(self, sentence: str, *, after: timedelta | None = None) -> None:
        super().__init__(sentence)
        self.after = after


@dataclass(frozen=True)
class Answered:
    message: Message
    state: states.State
    final: bool


class LeasedTurn:
    """The `Turn` that an agent gets. It reads from the database only what the agent asks for."""

    def __init__(self, lease: Lease) -> None:
        self._lease, self._tip = lease, lease.tip
        self.state = states.settled(lease.tip.state)

    @property
    def user(self) -> str:
        return str(self._lease.run.sender)

    @property
    def last(self) -> Message:
        latest = self._tip.recent[-1]
        return latest if latest.is_spoken else self.messages[-1]

    @cached_property
    @off_loop
    def messages(self) -> Sequence[Message]:
        if not self._tip.has_window:
            with scope.of_organisation(self._lease.run.organisation_id):
                self._tip.read_window()
        return self._tip.window()

    @cached_property
    def recalled(self) -> Sequence[Recalled]:
        return self.memory.recalled()

    @property
    def memory(self) -> Memory:
        return Memory(self._lease.run, self._tip.position + 1)

    @property
    def record(self) -> Record:
        return Record(self._lease.run)

    @cached_property
    @off_loop
    def effects(self) -> Sequence[effects.Effect]:
        with scope.of_organisation(self._lease.run.organisation_id):
            return effects.unseen(self._tip.branch)

    @cached_property
    def _draft(self) -> Draft:
        return self._lease.new_draft()

    def write(self, text: str) -> None:
        self._draft.write(text)

    def read(self, artifact_id: str) -> bytes:
        return invocation.read_artifact(self._lease.run.conversation, artifact_id)

    def database(self) -> AbstractContextManager[None]:
        return scope.of_member(self._lease.run.sender)


def check_budgets(lease: Lease, agent: Agent) -> None:
    if lease.run.steps >= agent.max_steps:
        raise _spent(f"{agent.max_steps} steps")
    check_spending(lease, agent)


def check_spending(lease: Lease, agent: Agent) -> None:
    if agent.max_tokens and lease.run.tokens >= agent.max_tokens:
        raise _spent(f"{agent.max_tokens:,} tokens")
    if agent.max_time and lease.worked >= agent.max_time:
        raise _spent(f"{agent.max_time.total_seconds():g} seconds of work")


def _spent(limit: str) -> StepFailed:
    return StepFailed(f"The agent reached its limit of {limit} without an answer.")


def take(lease: Lease, agent: Agent) -> Answered:
    turn = LeasedTurn(lease)
    if agent.step:
        message, final = _ask_function(agent.step, turn)
    elif agent.chosen_model:
        from agentstate.runtime.drivers import (
            model,
        )  # Slow to import, and many installations never need it.

        message, final = model.ask(agent, turn, lease), True
    else:
        raise StepFailed("No model is connected. Set AGENTSTATE_MODEL, restart, and retry.")
    if len(message.calls) > MAX_CALLS:
        raise StepFailed(f"The agent asked for more than {MAX_CALLS} tool calls in one message.")
    try:
        return Answered(message, states.settled(turn.state), final and not message.calls)
    except states.UnstorableState as error:
        raise StepFailed(str(error)) from error


def _ask_function(step: Step, turn: LeasedTurn) -> tuple[Message, bool]:
    try:
        reply = _as_reply(invocation.call(lambda: step(turn), {}))
        calls = tuple(
            replace(call, arguments=call.text, id=call.id or f"call_{uuid.uuid4().hex[:24]}")
            for call in reply.calls
        )
    except (OperationalError, InterfaceError):
        raise
    except (Exception, SystemExit) as error:
        logger.exception("An agent's step function failed.")
        raise StepFailed(f"The agent failed: {type(error).__name__}: {error}"[:1000]) from error
    return Message("assistant", reply.text, calls), reply.final


def _as_reply(answer: object) -> Reply:
    match answer:
        case Reply(text=str() | None):
            return answer
        case str():
            return Reply(answer)
        case Call():
            return Reply(calls=[answer])
        case [Call(), *_] if isinstance(answer, Sequence):
            return Reply(calls=answer)
    raise TypeError(f"a step returns text, a Call, a list of them or a Reply, not {answer!r:.80}")
