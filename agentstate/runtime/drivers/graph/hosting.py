"""Runs a graph under a lease, from the checkpoint that the branch has reached."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    convert_to_messages,
)
from langgraph.errors import GraphRecursionError
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from agentstate.accounts import scope
from agentstate.approvals import lifecycle
from agentstate.approvals.models import ApprovalRequest, Status
from agentstate.conversations import history, states
from agentstate.core import exact
from agentstate.core.database import OUTAGES
from agentstate.core.errors import describe
from agentstate.core.leases import LeaseLost
from agentstate.core.refusals import Invalid, NotAllowed
from agentstate.runtime.calls import masking
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.context import effects, secrets
from agentstate.runtime.definitions import registry, tools
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers import typed_results
from agentstate.runtime.drivers.base import GraphCalls, Lease
from agentstate.runtime.drivers.graph import interrupts, langchain_tools, running
from agentstate.runtime.drivers.graph.interrupts import Question
from agentstate.runtime.drivers.graph.langchain_calls import LangChainCall
from agentstate.runtime.drivers.graph.metering import Meter
from agentstate.runtime.drivers.graph.storage import FROM_TRANSCRIPT, GraphStorage, Suspended
from agentstate.runtime.drivers.graph.tools import ToolCaller
from agentstate.runtime.drivers.graph.values import as_json, strict_serializer
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.llm import attachments, notes
from agentstate.runtime.llm.compaction import shown_text
from agentstate.runtime.models import RunStatus
from agentstate.runtime.reporting import live
from agentstate.runtime.reporting.live import Draft
from agentstate_client.langgraph import Checkpointer, Store

logger = logging.getLogger(__name__)


def advance(agent: Agent, lease: Lease, calls: GraphCalls) -> None:
    """Run until the run ends, waits or must be released."""
    with suppress(Suspended), _explained(agent, lease):
        GraphRunner(agent, lease, calls).advance()


class GraphRunner:
    def __init__(self, agent: Agent, lease: Lease, calls: GraphCalls) -> None:
        self.agent, self.lease, self._calls = agent, lease, calls
        self.storage = GraphStorage(lease, agent)
        graph: Any = agent.graph
        store = graph.store
        if store is None or isinstance(store, InMemoryStore):
            store = Store(self.storage) if registry.memory_budget(lease.run) else InMemoryStore()
        checkpointer = Checkpointer(self.storage, serde=strict_serializer(graph))
        self.graph = graph.copy({"checkpointer": checkpointer, "store": store})
        self.asked = (lease.run.asked_with or {}).get("graph", {})  # Through LangGraph's API.
        named = self.asked.get("configurable", {}) | {
            "thread_id": str(lease.run.conversation_id),
            "user": str(lease.run.sender),
            "external_id": lease.run.sender.external_id or None,
        }
        self.config = {"configurable": named, "recursion_limit": agent.max_steps}
        self.context = running.runtime_context(graph, states.json_copy(lease.run.context))
        self._drafts: dict[tuple[int, str | None], Draft] = {}  # By position and message.

    def advance(self) -> None:
        has_stopped = False
        if unread := self._unread():
            has_stopped = self._run(self.asked.get("input", {}) | {"messages": unread})
        while True:
            state = self.graph.get_state(self.config)
            with self.lease.fenced():
                if has_stopped or not state.tasks:
                    self._close_requests()
                going_on = self._next_input(state, has_stopped)
            if self.lease.is_released:
                return
            has_stopped = self._run(going_on)

    def _unread(self) -> list[BaseMessage]:
        """The chat's messages after the graph's last checkpoint, if any of them is from
        the user."""
        run, first = self.lease.run, self.storage.position + 1
        if run.opening and run.opening.position == first == self.lease.tip.position:
            since = [run.opening]
        else:
            with scope.of_organisation(run.organisation_id):
                since = list(history.read(run.branch, first))
        kinds = {"user": HumanMessage, "assistant": AIMessage}
        since = [
            checkpoint
            for checkpoint in since
            if checkpoint.message.role in kinds and not checkpoint.message.is_output
        ]
        # Only as text: bytes would be stored again with the graph's state.
        chat, as_text = self.lease.run.conversation, attachments.Abilities(images=None, pdfs=False)
        said = [checkpoint.message for checkpoint in since]
        shown = attachments.shown(chat, said, as_text, self.agent.context_tokens)
        self.storage.file_note = attachments.problems(shown)
        unread = [
            kinds[message.role](text, id=f"{FROM_TRANSCRIPT}{checkpoint.pk}")
            for checkpoint, message in zip(since, shown, strict=True)
            if (text := exact.clean(shown_text(self.lease.tip.masks.unmask_message(message))))
        ]
        if not (asking := [message for message in unread if isinstance(message, HumanMessage)]):
            return []
        if note := self._note_on_undos(since[0].position):
            asking[-1].content = f"{asking[-1].content}\n\n{note}"
        return unread

    def _note_on_undos(self, unread_from: int) -> str:
        """What has been undone since the last message that the graph read."""
        run, agents = self.lease.run, self.agent.with_sub_agents()
        if not any(tool.undo for agent in agents for tool in agent.tools.values()):
            return ""
        with scope.of_organisation(run.organisation_id):
            undos = effects.undos(run.conversation_id)
            read = history.last_from_user(run.branch, unread_from - 1) if undos else None
        masks = self.lease.tip.masks
        news = [undo.unmasked(masks) for undo in undos if read and undo.at > read.created_at]
        return str(exact.clean(f"{notes.HEADING}\n{notes.about_undos(news)}")) if news else ""

    def _next_input(self, state: Any, has_stopped: bool) -> Any:
        """What to resume the graph with. Releases the lease if the graph must wait or has ended."""
        if state.interrupts:
            if answers := interrupts.answers(self.lease, state.interrupts):
                return Command(resume=answers)
            self.lease.wait()
        elif state.next and (has_stopped or self._is_at_breakpoint(state)):
            question = Question(
                "breakpoint", steps := {"next": [*state.next]}, schema={"const": steps}
            )
            (request,) = interrupts.ask(self.lease, self.storage.key, [question])
            if request.is_pending:
                self.lease.wait()
            elif not interrupts.is_granted(request):
                self.lease.finish(RunStatus.CANCELLED, "The next step was not approved.")
        elif not state.tasks:
            self.lease.finish(RunStatus.COMPLETED, output=self._output(state.values))
        return None

    def _output(self, values: dict[str, Any]) -> Any:
        """The graph's `structured_response`, or else its last message, as the agent's type."""
        if not (output := self.agent.output):
            return None
        if (given := values.get("structured_response")) is not None:
            arguments = output.arguments_of(given)
        else:
            arguments = output.arguments_in(str(convert_to_messages(values["messages"])[-1].text))
        try:
            value = output.value(arguments)
        except Invalid as problem:
            raise StepFailed(f"The graph ended with no valid result. {problem}") from problem
        value = masking.masked(value, output.result_marks, self.lease.run, self.lease.tip.masks)
        if not output.is_text:
            about = {"run_id": self.lease.run.pk, "agent_version": self.agent.version}
            self.lease.tip.append(typed_results.as_message(value), **about)  # type: ignore[arg-type]
        return value

    def _is_at_breakpoint(self, state: Any) -> bool:
        before, key = self.graph.interrupt_before_nodes, f"{self.lease.run.pk}:{self.storage.key}:0"
        was_asked = ApprovalRequest.objects.filter(
            requester=self.lease.run.sender, idempotency_key=key
        ).exists()
        return was_asked or before == "*" or bool({*before} & {*state.next})

    def _close_requests(self) -> None:
        run = self.lease.run
        if ApprovalRequest.objects.filter(conversation=run.conversation_id, run_id=run.pk).exists():
            interrupts.close_failed_requests(run)
            lifecycle.close_for_run(run.conversation_id, run.pk, Status.EXECUTED, by=None)

    def _run(self, given: Any) -> bool:
        copy_context().run(self._run_with_ledger, given)
        return True

    def _run_with_ledger(self, given: Any) -> None:
        tools.hosted.set(caller := ToolCaller(self.storage, self._calls))
        tools.handed_out.set([])
        langchain_tools.through_ledger.set(
            lambda invoked: LangChainCall(caller, self.graph.checkpointer, invoked).make()
        )
        config = self.config | {"callbacks": [Meter(self.lease.payer)]}
        modes = ["messages", *self.asked.get("stream_mode", [])]
        options = {"config": config, "context": self.context, "stream_mode": modes}
        try:
            running.stream(self.agent, self.graph, given, self._show, **options)
        finally:
            if caller.outage:
                raise caller.outage
        for name, awaitable in tools.handed_out.get():
            if inspect.getcoroutinestate(awaitable) == inspect.CORO_CREATED:
                awaitable.close()
                raise StepFailed(
                    f"{name} did not run: it is async, and the graph did not await it."
                )

    def _show(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        if self.lease.lost.is_set():
            raise LeaseLost
        if mode != "messages":
            self._pass_on(namespace, mode, data)
        elif isinstance(chunk := data[0], AIMessageChunk):
            self._write(chunk, node=data[1].get("langgraph_node", ""))

    def _write(self, chunk: AIMessageChunk, node: str) -> None:
        place = (self.lease.tip.position, chunk.id)
        if place not in self._drafts:
            self._drafts = {at: draft for at, draft in self._drafts.items() if at[0] == place[0]}
            self._drafts[place] = masking.draft_for(
                self.agent, self.lease.tip.masks, self.lease.new_draft()
            )
            self._drafts[place].about = {"client_id": chunk.id or "", "node": node}
        self._drafts[place].write(str(chunk.text), _reasoning_in(chunk))

    @off_loop
    def _pass_on(self, namespace: tuple[str, ...], mode: str, data: Any) -> None:
        run = self.lease.run
        shown = self.lease.tip.masks.mask(secrets.redactor(run).redact(as_json(data)))
        live.add_event(run.conversation_id, run.pk, [[*namespace], mode, shown])


def _reasoning_in(chunk: AIMessageChunk) -> str:
    if isinstance(chunk.content, str) and not chunk.additional_kwargs:  # Blocks are slow to make.
        return ""
    blocks = (block for block in chunk.content_blocks if block["type"] == "reasoning")
    return "".join(block.get("reasoning", "") for block in blocks)


@contextmanager
def _explained(agent: Agent, lease: Lease) -> Iterator[None]:
    try:
        yield
    except (LeaseLost, StepFailed, *OUTAGES):
        raise
    except GraphRecursionError as error:
        raise StepFailed(f"The graph reached its limit of {agent.max_steps} steps.") from error
    except NotAllowed as error:
        raise StepFailed(str(error)) from error
    except (Exception, SystemExit) as error:
        if lease.is_released:
            return
        logger.exception("The graph %s failed.", agent.name)
        raise StepFailed(f"The graph failed: {describe(error)}"[:1000]) from error
