"""The checks before a tool runs: valid arguments, the user's consent, and review."""

import logging
from dataclasses import dataclass
from enum import Enum
from typing import Any

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import decisions, lifecycle, rules
from agentstate.approvals.models import ApprovalRequest, Status
from agentstate.approvals.policy import Approval
from agentstate.conversations import history
from agentstate.conversations.masks import Masks, unmask
from agentstate.conversations.states import State
from agentstate.conversations.tips import Tip
from agentstate.core import clock, exact
from agentstate.core.refusals import Invalid, NotAllowed
from agentstate.documents import quotes
from agentstate.runtime.calls import (
    expiries,
    functions,
    gateway_repeats,
    invocation,
    masking,
    tool_context,
    tool_errors,
)
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.context import effects
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.tools import Tool
from agentstate.runtime.models import Run, RunKind, ToolCall
from agentstate.runtime.models.undos import UNDONE
from agentstate.runtime.transitions import UNSAFE_TO_REPEAT, CallStatus

logger = logging.getLogger(__name__)

REPEAT = "This conversation has already done this, on {when}, and that was not undone. Do it again?"
REPEAT_OF_CHAT = "The same request was sent before, and did this on {when}. Do it again?"
REPEAT_OF_CALL = "The same call was done on {when}, and was not undone. Do it again?"
REPEAT_OF_OPEN_CALL = "The same call began on {when}, and may have taken effect. Do it again?"
REPEAT_OF_NODE = (
    "A step that ran again asks for this, though it has used this tool already. Go ahead?"
)
REPEAT_OF_FAILURE = "This was tried and failed, but may have taken effect anyway. Do it again?"
REPEAT_OF_ERASED = "This may have been done here already, but the details were erased. Do it again?"


EDITED_SINCE = "A reviewer changed this after you had confirmed it."


class Gate(Enum):
    OPEN = "open"
    WAITING = "waiting"


@dataclass(frozen=True)
class ValidCall:
    """A call's checked arguments, and the approval that its tool asks for."""

    tool: Tool
    arguments: dict[str, Any]
    approval: Approval | None

    def review(self, organisation_id: int) -> Approval | None:
        """The review that the call needs under the admins' rules.

        Raises NotAllowed if one blocks it.
        """
        asked = None if self.approval and self.approval.confirm else self.approval
        return rules.tightened(organisation_id, self.tool.name, asked)

    def masked(self, run: Run, masks: Masks) -> dict[str, Any]:
        """The arguments as they are stored."""
        return dict(masking.masked(self.arguments, self.tool.argument_marks, run, masks))

    def masked_for(self, call: ToolCall, masks: Masks) -> dict[str, Any]:
        """An undo keeps its action's masks, whether or not its own types mark those values."""
        return self.masked(call.run, masks) | (call.arguments if call.run.undoes else {})


def validate(agent: Agent, call: ToolCall, state: State) -> ValidCall | Outcome:
    """Check a call. This runs the engineer's code, so call it outside any transaction."""
    tool = agent.find_tool(call.tool)
    if tool is None:
        known = ", ".join(agent.offered_tools()) or "none"
        said = f"There is no tool called {call.tool}. Tools: {known}. {agent.missing_tools}"
        return Outcome(CallStatus.FAILED, said.strip(), error=_obstacle(agent, call))
    try:
        return _validated(tool, call, call.arguments, state)
    except Invalid as error:
        return Outcome(CallStatus.FAILED, f"Invalid arguments. {error}")
    except NotAllowed as error:
        return Outcome(CallStatus.FAILED, f"Not run. {error}")


def _obstacle(agent: Agent, call: ToolCall) -> Exception | None:
    """Why an MCP server lists no tools, if the call may be for one. A model may make a name up."""
    obstacles = (server.obstacle for server in agent.servers if server.obstacle)
    return next(obstacles, None) if call.effect or agent.runs_own_code else None


def check(call: ToolCall, valid: ValidCall | Outcome, tip: Tip) -> Gate | Outcome:
    """Decide whether the call may run, and file the next request that it needs.

    Hold the conversation's lock, so that two branches cannot both be first to take the same action.
    """
    for request in call.requests():
        request.refresh_from_db()
        if not request.is_open:
            return refusal(request)
    if isinstance(valid, Outcome):
        return valid
    _drop_outdated_requests(call, valid.tool)
    try:
        review = valid.review(call.organisation_id)
    except NotAllowed as error:
        return Outcome(CallStatus.FAILED, f"Not run. {error}")
    undo_terms = call.run.undo_terms
    if any(request.is_pending for request in call.requests()):
        return Gate.WAITING

    # What runs is what was approved: the request's arguments, edited or not, and its expiry.
    agreed = call.approval or call.confirmation
    arguments = agreed.arguments if agreed else valid.masked_for(call, tip.masks)
    try:
        digest = valid.tool.parameters.digest(real := tip.masks.unmask(arguments))
        if agreed and agreed.undo_after:
            call.undo_tool, call.undo_after = agreed.undo_tool, agreed.undo_after
        else:
            call.undo_tool, call.undo_after = expiries.plan(valid.tool, call, real, tip.state)
    except Invalid as error:
        return Outcome(CallStatus.FAILED, f"Not run. The tool changed after the approval. {error}")
    except NotAllowed as error:
        return Outcome(CallStatus.FAILED, f"Not run. {error}")

    if repeat := unconfirmed_repeat(call, valid.tool, tip, digest):
        if call.confirmation:
            why = "Replaced by a new confirmation."
            lifecycle.close(call.confirmation, Status.CANCELLED, by=None, comment=why)
        call.confirmation = _file(call, valid.tool, arguments, Approval(confirm=True), repeat)
        call.confirms_repeat = True
    elif (
        valid.approval
        and valid.approval.confirm
        and not (call.confirmation or undo_terms.is_expiry)
    ):
        call.confirmation = _file(call, valid.tool, arguments, valid.approval, _reason(call, tip))
        call.confirms_repeat = False
    elif call.confirmation and _differs(call.confirmation, valid.tool, tip, digest):
        lifecycle.close(call.confirmation, Status.CANCELLED, by=None, comment=EDITED_SINCE)
        call.confirmation = _file(call, valid.tool, arguments, Approval(confirm=True), EDITED_SINCE)
        call.confirms_repeat = False
    elif review and not (call.approval or undo_terms.covered_by):
        call.approval = _file(call, valid.tool, arguments, review, _reason(call, tip))
    else:
        call.arguments, call.digest, call.effect = arguments, digest, valid.tool.effect
        return Gate.OPEN
    call.save(update_fields=["confirmation", "confirms_repeat", "approval"])
    # With none pending, a standing approval has approved the request just filed.
    return Gate.WAITING if call.pending_request() else check(call, valid, tip)


def ask_user_first(call: ToolCall, valid: ValidCall, masks: Masks, reason: str) -> None:
    arguments = valid.masked(call.run, masks)
    call.confirmation = _file(call, valid.tool, arguments, Approval(confirm=True), reason)
    call.confirms_repeat = True
    call.save(update_fields=["confirmation", "confirms_repeat"])


def edit(
    request: ApprovalRequest,
    arguments: dict[str, Any],
    *,
    by: Member,
    revision: int | None = None,
    comment: str = "",
) -> None:
    """Apply a reviewer's edit. If the request came from a run, the tool validates it first."""
    with scope.of_organisation(request.organisation_id):
        run = Run.objects.filter(pk=request.run_id).first() if request.run_id else None
    agent = registry.for_run(run) if run else None
    if agent and agent.servers:
        agent = registry.equipped(agent, request.requester)
    tool = agent.find_tool(request.tool) if agent and request.call_id else None

    def revalidate(edited: dict[str, Any]) -> tuple[dict[str, Any], Approval | None]:
        assert tool
        call = ToolCall.objects.select_related("run", "branch").get(pk=request.call_id or "")
        masks = Masks.of(call)
        state = masks.unmask(history.state_at(call.branch, call.position))
        valid = _validated(tool, call, edited, state)
        request.undo_tool, request.undo_after = expiries.plan(tool, call, valid.arguments, state)
        return valid.masked(call.run, masks), valid.approval

    check = revalidate if tool else None
    decisions.edit(request, arguments, by=by, revision=revision, comment=comment, revalidate=check)


def _validated(tool: Tool, call: ToolCall, arguments: Any, state: State) -> ValidCall:
    invocation.require_no_masks(arguments := unmask(arguments, call))
    try:
        values = tool.parameters.values(arguments)
        asked = tool.approval
        if callable(asked):
            asked = functions.call(
                asked, tool.bind(asked, values, tool_context.context(call, lambda: state))
            )
        if not isinstance(asked, bool | Approval | None):
            raise TypeError(f"it returned {type(asked).__name__}, not an Approval")
    except Invalid:
        raise
    except Exception as error:
        logger.exception("The approval policy of %s failed.", tool.name)
        cause = exact.clean(tool_errors.describe(error, call.run))
        raise NotAllowed(f"The tool's approval policy failed ({cause}).") from error
    approval = Approval() if asked is True else asked or None
    return ValidCall(tool, tool.parameters.complete(arguments), approval)


def _differs(confirmation: ApprovalRequest, tool: Tool, tip: Tip, digest: str) -> bool:
    return tool.parameters.digest(tip.masks.unmask(confirmation.arguments)) != digest


def _drop_outdated_requests(call: ToolCall, tool: Tool) -> None:
    """Cancel the call's requests if a deploy has changed the tool's parameters since."""

    def shape(schema: dict[str, Any] | None) -> dict[str, Any]:
        """The schema without descriptions, so that editing a docstring changes nothing."""
        named = (schema or {}).get("properties", {}).items()
        unsaid = {
            name: field | {"description": ""} if isinstance(field, dict) else field
            for name, field in named
        }
        return (schema or {}) | {"description": "", "properties": unsaid}

    if any(shape(request.schema) != shape(tool.parameters.schema) for request in call.requests()):
        for request in call.requests():
            why = "The tool has changed, so this is asked again."
            lifecycle.close(request, Status.CANCELLED, by=None, comment=why)
        call.approval = call.confirmation = None
        call.save(update_fields=["confirmation", "approval"])


def unconfirmed_repeat(call: ToolCall, tool: Tool, tip: Tip, digest: str) -> str | None:
    """The question for the user if the call may repeat an action that they have not
    seen, or None."""
    if call.run.kind == RunKind.GATEWAY:
        return _repeat_through_gateway(call, digest) if tool.effect in UNSAFE_TO_REPEAT else None
    same = [digest, ""]  # An erased call has lost its digest, and may have been this one.
    if tool.is_repeatable or not (call.run.conversation.repeats or effects.was_tried(call, same)):
        return None
    done = effects.unseen_calls(tip.branch).filter(~UNDONE, tool=call.tool, digest__in=same)
    failed = effects.unsure_failures(tip, call.tool, *same) if tool.effect == "once" else []
    elsewhere = effects.in_repeated_chats(call.run.conversation).filter(
        ~UNDONE, tool=call.tool, digest=digest
    )
    if confirmed := _confirmed_repeat(call):
        done = done.filter(started_at__gt=confirmed.created_at)
        elsewhere = elsewhere.filter(started_at__gt=confirmed.created_at)
        failed = [
            failure
            for failure in failed
            if failure.started_at and failure.started_at > confirmed.created_at
        ]
    digests = dict(done.order_by("started_at").values_list("digest", "started_at"))
    if when := digests.get(digest):
        return REPEAT.format(when=clock.in_words(when))
    earlier = elsewhere.order_by("started_at").last()
    if earlier and earlier.started_at and earlier.status == CallStatus.SUCCEEDED:
        return REPEAT_OF_CHAT.format(when=clock.in_words(earlier.started_at))
    if earlier or any(failure.digest for failure in failed):
        return REPEAT_OF_FAILURE
    return REPEAT_OF_ERASED if digests or failed else None


def _repeat_through_gateway(call: ToolCall, digest: str) -> str | None:
    gateway_repeats.lock(call.owner_id, gateway_repeats.digest_of(call.tool, digest))
    done = gateway_repeats.earlier(call, digest).filter(~UNDONE)
    if confirmed := _confirmed_repeat(call):
        done = done.filter(started_at__gt=confirmed.created_at)
    if (latest := done.order_by("started_at").last()) and latest.started_at:
        when = clock.in_words(latest.started_at)
        is_done = latest.status == CallStatus.SUCCEEDED
        return (REPEAT_OF_CALL if is_done else REPEAT_OF_OPEN_CALL).format(when=when)
    is_erased = not confirmed and gateway_repeats.has_deleted_one(call, digest)
    return REPEAT_OF_ERASED if is_erased else None


def _confirmed_repeat(call: ToolCall) -> ApprovalRequest | None:
    """The call's confirmation, if that warned of a repeat of these very arguments."""
    confirmed = call.confirmation if call.confirms_repeat else None
    is_current = confirmed and (call.approval or confirmed).arguments == confirmed.arguments
    return confirmed if is_current else None


def _reason(call: ToolCall, tip: Tip) -> str:
    """What the agent said. It goes to the inbox, emails, Slack, webhooks and the audit record."""
    said = tip.masks.mask_text(tip.asking.content or tip.asking.reasoning) if tip.asking else ""
    if said and quotes.has_restricted(call.conversation_id):
        return "(The reason may quote restricted documents, so it is only in the conversation.)"
    return said


def _file(
    call: ToolCall, tool: Tool, arguments: dict[str, Any], approval: Approval, reason: str
) -> ApprovalRequest:
    return lifecycle.file(
        call.run.sender,
        call.tool,
        arguments,
        approval,
        reason=reason,
        schema=tool.parameters.schema | {"description": tool.description},
        agent=call.run.agent,
        conversation_id=call.conversation_id,
        # A call's record has nothing to read, and is the source of no value.
        checkpoint_id=None if call.run.conversation.record_of else call.checkpoint_id,
        run_id=call.run_id,
        call_id=call.pk,
        undo_tool=call.undo_tool,
        undo_after=call.undo_after,
        undoes=call.run.undoes,
        undo_asker_id=call.run.undo_terms.asked_by,
    )


def refusal(request: ApprovalRequest) -> Outcome:
    decision = lifecycle.decision_of(request)
    if decision.details == lifecycle.BLOCKED:
        return Outcome(CallStatus.FAILED, f"Not run. {decision.comment}")
    if request.status == Status.EXPIRED:
        return Outcome(CallStatus.EXPIRED, "Not run. Nobody decided before the deadline.")
    because = f" Reason: {decision.comment}" if decision.comment else ""
    if request.status == Status.REJECTED:
        who = "The user declined" if request.is_confirmation else "A reviewer rejected"
        return Outcome(CallStatus.REJECTED, f"Not run. {who} it.{because}")
    return Outcome(CallStatus.CANCELLED, f"Not run. The user withdrew the request.{because}")
