"""Records in the ledger the calls that a hosted graph makes in the middle of a step."""

from dataclasses import dataclass

from django.db.models import QuerySet

from agentstate.approvals import lifecycle, rules
from agentstate.approvals.models import ApprovalRequest, Status
from agentstate.approvals.policy import Approval
from agentstate.conversations.messages import Call, Message
from agentstate.core.refusals import NotAllowed
from agentstate.runtime.calls import gates, ledger, masking
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.tools import Tool
from agentstate.runtime.engine import attempts, calls, dispatch, runs, steps
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.models import Phase, ToolCall
from agentstate.runtime.transitions import CallStatus


@dataclass(frozen=True)
class GraphCalls:
    lease: Lease
    agent: Agent

    def make(self, asked: Call, *, has_diverged: bool) -> None:
        """Run a call of an agentstate tool until it has a result or has to wait."""
        lease, agent = self.lease, self.agent
        message = masking.in_reply(
            Message("assistant", calls=(asked,)), agent, lease.run, lease.tip.masks
        )
        entries = ledger.calls_of(lease.run, lease.tip, agent, message)
        valid = gates.validate(agent, entries[0], lease.tip.state) if has_diverged else None
        with lease.fenced():
            ledger.enter(entries, steps.append(lease, message, lease.tip.state, agent.version))
            if isinstance(valid, gates.ValidCall):
                gates.ask_user_first(entries[0], valid, lease.tip.masks, gates.REPEAT_OF_NODE)
        dispatch.work_through(lease, agent)

    def admit(self, tool: Tool, asked: Call, *, has_diverged: bool) -> ToolCall | None:
        """Take a LangChain tool's call through the gates. Returns it, unsaved, if it may run.

        Such a tool runs only inside its node. So while its call waits, it has a request and no row.
        """
        call = self.unsaved(tool, asked)
        with self.lease.fenced():
            try:
                request = self._first_ungranted(call, tool, asked, has_diverged)
            except NotAllowed as block:
                self._refuse(call, asked, Outcome(CallStatus.FAILED, f"Not run. {block}"))
                return None
            if request and request.is_pending:
                runs.wait(call.run, Phase.AWAITING_DECISION)
            elif request:
                self._refuse(call, asked, gates.refusal(request))
        return None if request else call

    def unsaved(self, tool: Tool, asked: Call) -> ToolCall:
        run, tip = self.lease.run, self.lease.tip
        call = ledger.entry(run, asked, tip.position + 2, self.agent.version, tool)
        call.digest = tool.parameters.digest(call.arguments)
        call.arguments = tip.masks.mask(call.arguments)
        return call

    def start(self, call: ToolCall, asked: Call) -> None:
        with self.lease.fenced():
            self._enter(call, asked)
            ledger.start(call)

    def conclude(self, call: ToolCall, tool: Tool, outcome: Outcome) -> None:
        attempts.conclude(self.lease, tool, call, lambda: outcome)

    def break_off(self, call: ToolCall, why: str) -> None:
        """Cancel a started call whose tool is still running, so that the transcript can
        continue."""
        with self.lease.fenced():
            ledger.set_aside(call, None)
            calls.close(call, self.lease.tip, Outcome(CallStatus.CANCELLED, why))

    def _first_ungranted(
        self, call: ToolCall, tool: Tool, asked: Call, has_diverged: bool
    ) -> ApprovalRequest | None:
        review = rules.tightened(call.organisation_id, tool.name, None)
        # LangChain's human-in-the-loop middleware may have asked already.
        approved = self._requests().filter(tool=call.tool, status=Status.APPROVED)
        unused = approved.exclude(idempotency_key__endswith=":repeat")
        call.approval = next(
            (candidate for candidate in unused if candidate.arguments == call.arguments), None
        )
        repeat = gates.unconfirmed_repeat(call, tool, self.lease.tip, call.digest)
        if repeat := repeat or (gates.REPEAT_OF_NODE if has_diverged else None):
            call.confirmation = self._request(
                call, f"{asked.id}:repeat", Approval(confirm=True), repeat
            )
            if call.confirmation.status != Status.APPROVED:
                return call.confirmation
        if review and not call.approval:
            call.approval = self._request(call, f"{asked.id}:review", review, "")
            return None if call.approval.status == Status.APPROVED else call.approval
        return None

    def _request(self, call: ToolCall, name: str, terms: Approval, reason: str) -> ApprovalRequest:
        key = f"{call.run_id}:{name}"
        asked = self._requests().filter(idempotency_key=key)
        asked.filter(pk__in=call.run.calls.values("approval")).update(idempotency_key="")  # Spent.
        asked.filter(pk__in=call.run.calls.values("confirmation")).update(idempotency_key="")
        return asked.first() or lifecycle.file(
            call.run.sender,
            call.tool,
            call.arguments,
            terms,
            reason=reason,
            schema={"const": call.arguments},
            idempotency_key=key,
            agent=call.run.agent,
            conversation_id=call.conversation_id,
            checkpoint_id=call.run.checkpoints().values_list("pk", flat=True).last(),
            run_id=call.run_id,
        )

    def _requests(self) -> QuerySet[ApprovalRequest]:
        run = self.lease.run
        return ApprovalRequest.objects.filter(
            conversation=run.conversation_id, run_id=run.pk, call_id=None
        )

    def _refuse(self, call: ToolCall, asked: Call, refusal: Outcome) -> None:
        self._enter(call, asked)
        calls.close(call, self.lease.tip, refusal)

    def _enter(self, call: ToolCall, asked: Call) -> None:
        """Append the call without counting a step, because LangGraph counts its own."""
        run, tip = self.lease.run, self.lease.tip
        asking = tip.append(
            Message("assistant", calls=(asked,)), run_id=run.pk, agent_version=self.agent.version
        )
        call.position = asking.position + 1
        ledger.enter([call], asking.pk)
