"""One call of a graph's own LangChain tool, from its gates to its result."""

from contextvars import copy_context
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.errors import GraphBubbleUp

from agentstate.accounts import scope
from agentstate.conversations.messages import Call
from agentstate.runtime.calls import results, tool_errors
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.drivers.graph.langchain_tools import Invocation
from agentstate.runtime.drivers.graph.tools import Recorded, ToolCaller, enclosing
from agentstate.runtime.drivers.graph.values import as_json
from agentstate.runtime.models import ToolCall
from agentstate.runtime.transitions import CallStatus

INTERRUPTED = "It interrupted the graph. It starts again when the graph is resumed."
_RESULTS = "agentstate_results"  # A namespace of the thread, for results as the tools gave them.


class LangChainCall:
    def __init__(self, caller: ToolCaller, saver: BaseCheckpointSaver, invoked: Invocation) -> None:
        self._caller, self._saver, self._invoked = caller, saver, invoked
        self._lease, self._calls, self._tool = caller.lease, caller.calls, invoked.tool
        self._asked = caller.named(self._tool, invoked.arguments, invoked.tool_call_id)
        self._inside = enclosing.get()
        self._call: ToolCall

    def make(self) -> Any:
        if earlier := self._admit():
            return self._answer_from(earlier)
        context = copy_context()
        context.run(enclosing.set, self._call if self._tool.effect == "once" else self._inside)
        try:
            result = context.run(self._invoked.run)
        except GraphBubbleUp:
            self._break_off()
            raise
        except BaseException as error:
            self._end(error=error)
            raise
        self._end(result)
        return result

    @off_loop
    def _admit(self) -> Recorded | None:
        """Return the call's recorded result or refusal, or None if the tool may run now."""
        caller = self._caller
        with caller.turn(self._inside):
            caller.storage.ledger_tools.add(self._tool.name)
            if (earlier := caller.recorded(self._asked)) and self._stands(earlier):
                return earlier
            has_diverged = caller.has_diverged(self._tool, self._asked)
            if not (call := self._calls.admit(self._tool, self._asked, has_diverged=has_diverged)):
                caller.require_lease()
                refusal = self._lease.run.checkpoints()
                with scope.of_organisation(self._lease.run.organisation_id):
                    return Recorded(
                        self._asked, self._lease.tip.recent[-1], refusal.latest("position")
                    )
            self._call = call
            if self._tool.effect == "once":  # A read is entered as it ends, so reads run together.
                self._calls.start(call, self._asked)
                caller.running = call
        return None

    def _stands(self, earlier: Recorded) -> bool:
        """True if an earlier result is final.

        Otherwise the tool is tried again, through the gates.
        """
        if earlier.result.outcome == CallStatus.SUCCEEDED:
            return True
        with scope.of_organisation(self._lease.run.organisation_id):
            at = earlier.checkpoint
            call = ToolCall.objects.filter(branch=at.branch_id, position=at.position).first()
        if call is None or not call.attempts:
            return True
        return not (
            call.status == CallStatus.CANCELLED or call.may_have_happened or call.effect == "read"
        )

    @off_loop
    def _answer_from(self, earlier: Recorded) -> Any:
        has_failed = earlier.result.outcome != CallStatus.SUCCEEDED
        if not has_failed and (kept := self._saver.get(self._place(earlier.call))):
            return kept["channel_values"]["result"]
        return self._invoked.answer(earlier.result.content or "", has_failed=has_failed)

    @off_loop
    def _break_off(self) -> None:
        with self._caller.writing():
            if self._caller.running is self._call:
                try:
                    self._calls.break_off(self._call, INTERRUPTED)
                finally:
                    self._caller.end_running()

    @off_loop
    def _end(self, result: Any = None, error: BaseException | None = None) -> None:
        caller = self._caller
        try:
            if error is None or isinstance(error, Exception):  # Not if the run is being suspended.
                self._record(result, error)
        finally:
            with caller.storage.turn:
                if caller.running is self._call:
                    caller.end_running()

    def _record(self, result: Any, error: Exception | None) -> None:
        caller, call = self._caller, self._call
        if error is None:
            self._keep(result)
        with caller.writing():
            if caller.running is not call:  # It is a read, or its own calls have closed its row.
                with caller.turn(self._inside):
                    call = self._calls.unsaved(self._tool, self._asked) if call.attempts else call
                    self._calls.start(call, self._asked)
            self._calls.conclude(call, self._tool, self._outcome(call, result, error))
            caller.require_lease()

    def _outcome(self, call: ToolCall, result: Any, error: Exception | None) -> Outcome:
        masks = self._lease.tip.masks
        if isinstance(result, ToolMessage) and result.status == "error":  # It caught its own error.
            error = RuntimeError(result.text)
        if error:
            call.traceback = tool_errors.traceback_of(call, error)
            return tool_errors.failure(call, error, masks)
        said = result.content if isinstance(result, ToolMessage) else result
        return results.success(as_json(said), None, self._lease.run, masks)

    def _keep(self, result: Any) -> None:
        versions: Any = {"result": 1}
        kept: Any = empty_checkpoint() | {"id": self._asked.id, "channel_versions": versions}
        try:
            self._saver.put(
                self._place(), kept | {"channel_values": {"result": result}}, {}, versions
            )
        except TypeError:  # It cannot be stored, so a node that runs again gets it as text.
            return

    def _place(self, call: Call | None = None) -> Any:
        place = {"thread_id": str(self._lease.run.conversation_id), "checkpoint_ns": _RESULTS}
        return {"configurable": place | ({"checkpoint_id": call.id} if call else {})}
