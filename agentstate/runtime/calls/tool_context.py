"""Builds the `ctx` that a tool, a policy or a `reconcile` function is given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from django.db import transaction

from agentstate.accounts import scope
from agentstate.conversations import artifacts, states
from agentstate.conversations.masks import unmask
from agentstate.conversations.models import Conversation
from agentstate.conversations.states import State
from agentstate.core.refusals import Invalid
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.concurrency.timeouts import Countdown
from agentstate.runtime.context import secrets, senders
from agentstate.runtime.context.recorded_memory import RecordedMemory
from agentstate.runtime.context.remembering import Memory
from agentstate.runtime.context.track_record import Record
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.tools import ToolContext
from agentstate.runtime.models import Run, ToolCall


class StateCopy:
    """A tool's private copy of the state. The copy is made when the tool first reads it."""

    def __init__(self, source: Callable[[], State], countdown: Countdown | None = None) -> None:
        self._source, self._countdown = source, countdown
        self.made: State | None = None

    def __call__(self) -> State:
        if self.made is None:
            with self._countdown.held_up() if self._countdown else nullcontext():
                self.made = states.json_copy(self._source())
        return self.made


def context(
    call: ToolCall, state: Callable[[], State], report: Callable[..., None] | None = None
) -> ToolContext:
    run, copy = call.run, state if isinstance(state, StateCopy) else StateCopy(state)
    if origin := run.origin:  # A copy of its own, so that its changes are not saved.
        copy = StateCopy(lambda: origin.state)
    chat_id = run.undo_terms.conversation or str(call.conversation_id)
    return ToolContext(
        user=run.sender.username,
        external_id=run.sender.external_id or None,
        email=run.sender.email,
        conversation_id=chat_id,
        run_id=str(call.run_id),
        idempotency_key=str(call.idempotency_key),
        attempt=call.attempts,
        context=states.json_copy(run.context),
        partial=unmask(states.json_copy(call.progress or {}).get("partial"), call),
        memory=memory_of(run, call.position, await_turn=copy),
        record=record_of(run),
        _database=partial(database_of, run),
        _groups=partial(senders.groups_of, run.sender),
        _manager=partial(senders.manager_of, run.sender),
        _state=copy,
        _read=partial(read_artifact, Conversation(pk=chat_id, **run.conversation.ownership)),
        _report=report or _refuse_progress,
        _secret=partial(secrets.read, run),
        _call=call,
    )


def memory_of(run: Run, position: int, await_turn: Callable[[], object] = bool) -> Memory:
    kind = RecordedMemory if run.replay else Memory
    return kind(run, position, registry.memory_budget(run), await_turn)


@contextmanager
def database_of(run: Run) -> Iterator[None]:
    with scope.of_member(run.sender):
        yield
        if run.replay:
            transaction.set_rollback(True)


def record_of(run: Run) -> Record:
    def digest(tool: str, arguments: dict[str, Any]) -> str:
        agent = registry.of(run)
        if not (
            known := agent.tools.get(tool) or registry.equipped(agent, run.sender).find_tool(tool)
        ):
            raise Invalid(f"There is no tool called {tool}.")
        return known.parameters.digest(arguments)

    return Record(run, digest, sees_other_chats=bool(registry.memory_budget(run)))


@off_loop
def read_artifact(conversation: Conversation, artifact_id: str) -> tuple[str, bytes]:
    with scope.of_organisation(conversation.organisation_id):
        (attachment,) = artifacts.find(conversation, [artifact_id])
    return attachment.name, artifacts.read(conversation, attachment)


def _refuse_progress(*report: Any) -> None:
    raise TypeError("Only the tool itself can report progress.")
