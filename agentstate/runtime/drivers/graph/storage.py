"""Where a hosted graph's checkpointer and store write: to the database, under the lease."""

import json
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django.utils.functional import cached_property
from langgraph.checkpoint.base.id import uuid6

from agentstate.accounts import scope
from agentstate.conversations import states, thread_store
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Thread, ThreadEntry
from agentstate.core import exact, names
from agentstate.core.connections import prepared_statements
from agentstate.core.exact import Json
from agentstate.memory import store
from agentstate.runtime.context import passages
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers import budgets
from agentstate.runtime.drivers.base import Lease
from agentstate.runtime.errors import StepFailed

FROM_TRANSCRIPT = "agentstate-"  # Begins the id of a message that the chat has already.


class Suspended(BaseException):
    """The run waits, or goes to another worker. Not an Exception, so no node can catch it."""


class GraphStorage:
    def __init__(self, lease: Lease, agent: Agent) -> None:
        self.lease, self.agent, self.run = lease, agent, lease.run
        self.turn = threading.RLock()  # Nodes run in parallel, and the transcript has one end.
        with scope.of_organisation(self.run.organisation_id), prepared_statements():
            self.thread = thread_store.of(self.run.conversation) or self._new_thread()
            head = thread_store.heads_on(self.thread, self.run.branch).last()
        if self.thread.name:
            raise StepFailed(
                "This chat belongs to an outside program, so no graph can go on with it."
            )
        if head and head.branch_id != self.run.branch_id:
            self._bring_to_branch(head)
        self._unread_head = head
        self.file_note = ""  # On what the graph was not shown of files. Its next reply gets it.
        self.key, self.position = (head.key, head.position or 0) if head else ("", 0)

    @cached_property
    def ledger_tools(self) -> set[str]:
        """The names of tools whose calls reach the transcript through the ledger, not the graph."""
        with scope.of_organisation(self.run.organisation_id):
            return {*self.agent.tools, *self.run.calls.values_list("tool", flat=True).distinct()}

    def extend_thread(self, thread: str, agent: str, entries: Sequence[Json]) -> list[list[int]]:
        run, tip = self.run, self.lease.tip
        with self.turn:
            place = {"branch": run.branch_id, "position": tip.position}
            ready = [
                thread_store.prepare(
                    self._unshown(entry) | place, run.conversation_id, run.owner_id, self._annotated
                )
                for entry in entries
            ]
            steps = [entry for entry in entries if entry.get("is_head") and not entry["namespace"]]
            read, written = (sum(step["tokens"][n] for step in steps) for n in (0, 1))
            # Its messages leave the state as it is, but every hundredth has to hold all of it.
            end = tip.position + sum(len(parsed.messages) for parsed in ready)
            state: Json = {"state_version": tip.state_version}
            if states.last_snapshot(end) > tip.position:
                state["snapshot"] = exact.dumps({"snapshot": tip.masks.mask(tip.state)})
            (numbers,) = self.lease.write(
                "extend_hosted_thread",
                *[run.conversation_id, self.agent.version, len(steps), read, written],
                json.dumps([parsed.entry | place | state for parsed in ready]),
                is_news=False,
            )
            for message in (message for parsed in ready for message in parsed.messages):
                tip.advance(message)
                passages.count_citations(message, run, tip.position)
            if any(parsed.messages for parsed in ready):
                self.lease.announce()
            run.input_tokens += read
            run.output_tokens += written
            if steps:
                self.key, self.position = steps[-1]["key"], tip.position
                self._between_steps()
        return list(numbers)

    def read_thread(self, thread: str, **query: Any) -> Json:
        known = []
        if query.get("namespace") == "" and query["limit"] == 1:
            query["key"] = query.get("key") or self.key  # The latest on this branch, not of all.
            # It is given out once, since LangGraph changes the checkpoint that it is given.
            head, self._unread_head = self._unread_head, None
            known = [head] if head and head.key == query["key"] else []
        with scope.of_organisation(self.run.organisation_id), prepared_statements():
            return thread_store.read(self.thread, known or thread_store.heads(self.thread, **query))

    def operate_store(self, operations: Sequence[Json]) -> list[Any]:
        return store.perform(self.run.sender, operations, self.run.memory_name)

    def _between_steps(self) -> None:
        if self.lease.must_release:
            raise Suspended
        budgets.check(self.lease, self.agent, with_steps=False)  # LangGraph counts its own.

    def _annotated(self, message: Message) -> Message:
        if message.role == "assistant" and message.content and self.file_note:
            message, self.file_note = replace(message, note=self.file_note), ""
        tip = self.lease.tip
        cited = passages.with_citations(message, self.run, tip.position)
        return tip.masks.mask_message(cited) if cited.citations else cited

    def _unshown(self, entry: Json) -> Json:
        def is_new(told: Json) -> bool:
            is_ours = (
                told["role"] == "tool"
                and names.for_tool(str(told.get("tool"))[:64]) in self.ledger_tools
            )
            return not (is_ours or str(told.get("id")).startswith(FROM_TRANSCRIPT))

        def shown(told: Json | None) -> Json | None:
            if not (told and is_new(told)):
                return None
            texts = {name: told[name] for name in ("content", "arguments") if told.get(name)}
            masked = {name: self.lease.tip.masks.mask_text(texts[name]) for name in texts}
            return told | masked | {"client_id": told.get("id") or ""}

        parts = [part | {"message": shown(part["message"])} for part in entry["parts"]]
        return entry | {"parts": parts}

    def _new_thread(self) -> Thread:
        chat = self.run.conversation
        with self.lease.fenced():
            fields = {"branch_id": self.run.branch_id, **chat.ownership}
            return Thread.objects.get_or_create(conversation=chat, defaults=fields)[0]

    def _bring_to_branch(self, head: ThreadEntry) -> None:
        """Copy a checkpoint to this branch under a new key, without the other branch's pending
        writes.
        """
        with self.lease.fenced():
            head.pk, head.key, head.branch_id = None, str(uuid6()), self.run.branch_id
            head.save()
