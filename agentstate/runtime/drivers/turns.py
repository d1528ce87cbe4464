"""What an agent is shown for one step."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from django.utils.functional import cached_property

from agentstate.accounts import scope
from agentstate.conversations import states
from agentstate.conversations.messages import Message
from agentstate.memory.recall import Recalled
from agentstate.runtime.calls import masking, tool_context
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.context import effects, senders
from agentstate.runtime.context.remembering import Memory
from agentstate.runtime.context.track_record import Record
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers.base import StepLease
from agentstate.runtime.reporting.live import Draft


class LeasedTurn:
    """The `Turn` that an agent gets. It reads from the database only what the agent asks for."""

    def __init__(self, agent: Agent, lease: StepLease) -> None:
        self._agent, self._lease, self._tip = agent, lease, lease.tip
        self.state = states.json_copy(lease.tip.state)

    @property
    def user(self) -> str:
        return str(self._lease.run.sender)

    @property
    def external_id(self) -> str | None:
        return self._lease.run.sender.external_id or None

    @property
    def email(self) -> str:
        return self._lease.run.sender.email

    @cached_property
    def groups(self) -> list[str]:
        return senders.groups_of(self._lease.run.sender)

    @cached_property
    def manager(self) -> str | None:
        return senders.manager_of(self._lease.run.sender)

    @cached_property
    def context(self) -> dict[str, Any]:
        return states.json_copy(self._lease.run.context)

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
        return tool_context.memory_of(self._lease.run, self._tip.position + 1)

    @property
    def record(self) -> Record:
        return tool_context.record_of(self._lease.run)

    @cached_property
    @off_loop
    def effects(self) -> Sequence[effects.PastEffect]:
        run = self._lease.run
        with scope.of_organisation(run.organisation_id):
            until = run.replay.at if run.replay else None
            done = effects.for_the_agent(self._tip.branch, until=until)
            return [effect.unmasked(self._tip.masks) for effect in done]

    @cached_property
    def _draft(self) -> Draft:
        return masking.draft_for(self._agent, self._tip.masks, self._lease.new_draft())

    def write(self, text: str) -> None:
        self._draft.write(text)

    def read(self, artifact_id: str) -> bytes:
        return tool_context.read_artifact(self._lease.run.conversation, artifact_id)[1]

    def database(self) -> AbstractContextManager[None]:
        return tool_context.database_of(self._lease.run)
