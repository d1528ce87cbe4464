"""The record of every tool call, from the agent's request to its result."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import lifecycle
from agentstate.approvals.models import Activity, ApprovalRequest, Status
from agentstate.audit import events
from agentstate.audit.models import Event
from agentstate.conversations import access, artifacts
from agentstate.conversations.messages import Attachment, Call, Message
from agentstate.conversations.models import Branch, Checkpoint
from agentstate.conversations.states import State
from agentstate.conversations.tips import Tip
from agentstate.core import clock, exact
from agentstate.documents import quotes
from agentstate.runtime.calls import owed_undos
from agentstate.runtime.context import effects, passages
from agentstate.runtime.definitions import builtin
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.tools import DidNotHappen, Tool
from agentstate.runtime.models import Run, ToolCall
from agentstate.runtime.reporting import alerts
from agentstate.runtime.transitions import CallStatus
from agentstate_client import doubt

CONFIRMED = "An admin confirmed that it took effect."
MAY_QUOTE = "Its answer may quote restricted documents, so it is only in the chat."
_ADMITTED = ["arguments", "digest", "effect", "undo_tool", "undo_after"]  # Settled at the gate.


@dataclass(frozen=True)
class Outcome:
    status: CallStatus
    content: str
    state: State | None = None
    attachments: tuple[Attachment, ...] = ()
    error: BaseException | None = None
    mcp_result: str = ""
    from_documents: bool = False


def calls_of(run: Run, tip: Tip, agent: Agent, message: Message) -> list[ToolCall]:
    """Unsaved rows for the calls of the message that is about to be added at the tip."""
    return [
        entry(run, call, position, agent.version, agent.find_tool(call.tool))
        for position, call in enumerate(message.calls, start=tip.position + 2)
    ]


def entry(run: Run, call: Call, position: int, agent_version: str, tool: Tool | None) -> ToolCall:
    return ToolCall(
        organisation_id=run.organisation_id,
        owner_id=run.owner_id,
        conversation_id=run.conversation_id,
        branch_id=run.branch_id,
        run=run,
        position=position,
        agent_version=agent_version,
        tool=re.sub(r"[^\w.-]", "?", call.tool[:64]),  # A model may name anything.
        effect=tool.effect if tool else "",
        arguments=call.data,
        inherited_key=run.undo_terms.key,
    )


def enter(calls: list[ToolCall], checkpoint_id: int) -> None:
    for call in calls:
        call.checkpoint_id = checkpoint_id
    ToolCall.objects.bulk_create(calls)


def open_calls(branch: Branch, position: int) -> QuerySet[ToolCall]:
    return branch.calls.filter(position__gt=position).order_by("position")


def result_of(call: ToolCall) -> str | None:
    if call.unreported and call.status != CallStatus.UNKNOWN:  # The transcript has only the stop.
        settled = Event.objects.filter(
            organisation=call.organisation_id, action="tool.settled", call_id=call.pk
        ).last()
        return settled.body.get("result") if settled else None
    return result.content if (result := call.result()) else None


def settled_as(result: Checkpoint) -> str | None:
    """The later status of a call whose result says "unknown": None if still so, `resumed` if
    retried.
    """
    call = ToolCall.objects.filter(branch=result.branch_id, position=result.position).first()
    if call is None:
        return None if result.imported else "resumed"
    return None if call.status == CallStatus.UNKNOWN else call.status


def status_of_failure(call: ToolCall, signs: Iterable[str]) -> CallStatus:
    """`unknown` or `failed`, given the `doubt.signs` of the exception that ended an attempt."""
    is_unknown = call.can_take_effect and doubt.is_in_doubt(signs)
    return CallStatus.UNKNOWN if is_unknown else CallStatus.FAILED


def start(call: ToolCall) -> None:
    """Record the intent to run. Once committed, no crash can make the call look unstarted."""
    call.status, call.attempts = CallStatus.STARTED, call.attempts + 1
    call.started_at, call.finished_at = clock.now(), None
    call.save(update_fields=["status", "attempts", "started_at", "finished_at", *_ADMITTED])


def inherit_key(call: ToolCall, tip: Tip) -> None:
    """Give an idempotent call the key of the failed call that it repeats, if there is one."""
    if call.effect == "idempotent" and not call.attempts:
        for failed in effects.unsure_failures(tip, call.tool, call.digest)[-1:]:
            call.inherited_key, failed.may_have_happened = failed.idempotency_key, False
            call.save(update_fields=["inherited_key"])
            failed.save(update_fields=["may_have_happened"])


def start_waiting(call: ToolCall) -> None:
    if not call.started_at:
        call.started_at = clock.now()
        call.save(update_fields=["started_at", *_ADMITTED])


def answer_from_cache(call: ToolCall) -> None:
    call.cache_hit = True
    call.save(update_fields=["cache_hit", *_ADMITTED])


def mark_for_retry(call: ToolCall, failure: Outcome) -> None:
    """Make a failed call pending again, so that its next attempt passes the gates."""
    call.status, call.finished_at = CallStatus.PENDING, clock.now()
    call.save(update_fields=["status", "finished_at", "traceback"])
    record_call(call, "tool.retried", None, cause=failure.content)


def put_back(call: ToolCall) -> None:
    """Make a started call pending again, as though this attempt had not begun."""
    call.status, call.attempts, call.traceback = CallStatus.PENDING, call.attempts - 1, ""
    call.save(update_fields=["status", "attempts"])


def set_aside(call: ToolCall, outcome: Outcome | None) -> None:
    """Make a started read pending again. A plain result is kept, so that it need not run again."""
    is_plain = outcome and not (outcome.error or outcome.attachments or outcome.from_documents)
    call.status, call.early_result = (
        CallStatus.PENDING,
        outcome.content if outcome and is_plain else None,
    )
    call.save(update_fields=["status", "finished_at", "early_result"])


def ask(call: ToolCall) -> None:
    start_waiting(call)
    call.is_question = True
    call.save(update_fields=["is_question"])


def close(
    call: ToolCall,
    tip: Tip,
    outcome: Outcome,
    *,
    by: Member | None = None,
    comment: str = "",
    is_answer: bool = False,
    client_id: str = "",
) -> Checkpoint:
    """Write the call's result to the transcript, the ledger, its requests and the audit record."""
    outcome = masked(call, tip, outcome)
    author = access.signature(by, call.run.conversation) if by and is_answer else ""
    message = tip.result(
        outcome.status,
        outcome.content,
        note=f"{_note(call)} {_expiry_note(call, outcome)}".strip(),
        attachments=outcome.attachments,
        author=author,
        client_id=client_id,
        mcp_result=outcome.mcp_result,
        from_documents=outcome.from_documents,
    )
    if outcome.attachments:
        artifacts.register(call.run.conversation, outcome.attachments, call.run.sender_id)
    checkpoint = tip.append(
        message, outcome.state, run_id=call.run_id, agent_version=call.agent_version
    )
    call.finished_at = call.finished_at or checkpoint.created_at
    call.unreported = outcome.status == CallStatus.UNKNOWN
    if call.unreported and call.status != CallStatus.UNKNOWN:
        alerts.outcome_unknown(call)
    set_outcome(call, outcome, by=by)
    files = [{"name": file.name, "sha256": file.sha256} for file in outcome.attachments]
    said: dict[str, Any] = {"result": _for_the_record(call, message), "files": files}
    if by and is_answer and by.pk != call.run.sender_id:
        # In an event of their own, so that the words are erased with whoever wrote them.
        theirs = about(call, by, checkpoint.pk) | {"user_id": by.pk, "content": said}
        events.record("question.answered", call.organisation_id, **theirs)
        said = {}
    record_call(call, "tool.called", by, checkpoint_id=checkpoint.pk, comment=comment, **said)
    return checkpoint


def _for_the_record(call: ToolCall, result: Message) -> str | None:
    """The audit record's readers may not read every document."""
    if result.from_documents:
        return exact.dumps(passages.without_text(result))
    may_quote = call.child_id and quotes.has_restricted(call.conversation_id)
    return MAY_QUOTE if may_quote else result.content


def masked(call: ToolCall, tip: Tip, outcome: Outcome) -> Outcome:
    """Mask the result.

    Also mask the arguments again, since the tool may have marked more values.
    """
    if not tip.masks:
        return outcome
    call.arguments = tip.masks.mask(call.arguments)
    return replace(outcome, content=tip.masks.mask_text(outcome.content))


def set_outcome(call: ToolCall, outcome: Outcome, *, by: Member | None = None) -> None:
    is_unsure = outcome.error is not None and not isinstance(outcome.error, DidNotHappen)
    call.status, call.may_have_happened = outcome.status, call.can_take_effect and is_unsure
    call.early_result = None
    saved = ["status", "finished_at", "unreported", "stopped", "may_have_happened", "early_result"]
    call.save(update_fields=[*saved, "traceback"])
    if call.undo_tool or by:  # Only a settlement can find an undo that was declared later.
        owed_undos.note_outcome(call)
    if outcome.status == CallStatus.UNKNOWN:
        return
    for request in call.requests():
        with lifecycle.locked(request):
            if request.is_open:
                why = "" if outcome.status == CallStatus.SUCCEEDED else outcome.content[:1000]
                ending = _ending(call)
                # Whoever stops a call cancels its request. Whoever settles one did not run it.
                lifecycle.close(
                    request, ending, by=by if ending == Status.CANCELLED else None, comment=why
                )


def mark_unknown(call: ToolCall, cause: str) -> None:
    call.status, call.finished_at = CallStatus.UNKNOWN, call.finished_at or clock.now()
    call.save(update_fields=["status", "finished_at", "traceback"])
    record_call(call, "tool.outcome_unknown", None, cause=cause)
    alerts.outcome_unknown(call)


def keep_late_result(call: ToolCall, outcome: Outcome) -> None:
    call.late_result = {"status": outcome.status, "content": outcome.content}
    if (call.status, outcome.status) == (CallStatus.FAILED, CallStatus.SUCCEEDED):
        call.may_have_happened = call.can_take_effect  # It was settled too soon.
    call.save(update_fields=["late_result", "may_have_happened"])
    late = about(call, None, result=outcome.content) | {"outcome": outcome.status}
    events.record("tool.late_result", call.organisation_id, **late)


def record_call(call: ToolCall, action: str, by: Member | None, **content: Any) -> None:
    events.record(action, call.organisation_id, **about(call, by, **content))


def about(
    call: ToolCall, by: Member | None, checkpoint_id: int | None = None, **content: Any
) -> dict[str, Any]:
    votes = [vote for request in call.requests() for vote in _verdicts(request)]
    edits = list(_edits(call.approval)) if call.approval else []
    people = [pk for line in [*votes, *edits] for pk in (line.actor_id, line.on_behalf_of_id) if pk]
    content["client"] = call.run.gateway_terms.client
    content["edits"] = [_edit(line) for line in edits]
    duration = call.finished_at - call.started_at if call.started_at and call.finished_at else None
    return {
        "actor": by,
        "user_id": call.run.sender_id,
        "agent": call.run.agent,
        "tool": call.tool,
        "outcome": call.status,
        "conversation_id": call.conversation_id,
        "checkpoint_id": checkpoint_id or call.checkpoint_id,
        "run_id": call.run_id,
        "call_id": call.pk,
        "approval_id": call.approval_id or call.confirmation_id,
        "facts": {
            "effect": call.effect,
            "attempts": call.attempts,
            "cache_hit": call.cache_hit,
            "agent_version": call.agent_version,
            "duration_ms": None if duration is None else round(duration.total_seconds() * 1000),
            "reviewers": list(dict.fromkeys(people)),
            **_facts_of(call.run),
        },
        "content": _arguments(call)
        | {"decisions": [_decision(vote) for vote in votes]}
        | {name: value for name, value in content.items() if value or name == "result"},
    }


def _facts_of(run: Run) -> dict[str, str]:
    facts = {"undoes": run.undoes, "covered_by": run.undo_terms.covered_by}
    facts["caller"] = run.gateway_terms.caller
    return {name: str(value) for name, value in facts.items() if value}


def _arguments(call: ToolCall) -> dict[str, Any]:
    """The arguments for the audit event.

    Those of `forget` are omitted: they name the erased fact.
    """
    is_forgetting = (call.tool, call.effect) == (builtin.forget.name, builtin.forget.effect)
    return {} if is_forgetting else {"arguments": call.arguments}


def _verdicts(request: ApprovalRequest) -> QuerySet[Activity]:
    kinds = [Activity.Kind.VOTED, Activity.Kind.REJECTED]
    lines = request.activity.select_related("actor", "on_behalf_of")
    return lines.filter(kind__in=kinds, revision=request.revision, retracted=False)


def _edits(request: ApprovalRequest) -> QuerySet[Activity]:
    return request.activity.filter(kind=Activity.Kind.EDITED)


def _edit(line: Activity) -> dict[str, Any]:
    return _author(line) | {"comment": line.comment} | (line.details or {})


def _decision(vote: Activity) -> dict[str, str]:
    verdict = "approved" if vote.kind == Activity.Kind.VOTED else "rejected"
    return _author(vote) | {"decision": verdict, "comment": vote.comment}


def _author(line: Activity) -> dict[str, str]:
    principal = {"on_behalf_of": str(line.on_behalf_of)} if line.on_behalf_of_id else {}
    return {"by": str(line.actor)} | principal


def _ending(call: ToolCall) -> Status:
    if call.status == CallStatus.SUCCEEDED:
        return Status.EXECUTED
    return Status.FAILED if call.attempts and call.status == CallStatus.FAILED else Status.CANCELLED


def edited_arguments(result: Checkpoint) -> dict[str, Any] | None:
    """The arguments of the call behind a result if a reviewer edited them, and otherwise None."""
    with scope.of_organisation(result.organisation_id):
        call = ToolCall.objects.filter(branch=result.branch_id, position=result.position).first()
        request = call.approval if call else None
        return dict(request.arguments) if request and _edits(request).exists() else None


def _expiry_note(call: ToolCall, outcome: Outcome) -> str:
    if not (call.undo_after and outcome.status == CallStatus.SUCCEEDED):
        return ""
    call.finished_at = call.finished_at or clock.now()
    due_at = call.finished_at + call.undo_after
    return f"When it ran, it was set to be undone on {clock.in_words(due_at)}."


def _note(call: ToolCall) -> str:
    """Tell the agent of an escalation or an edit, which the result alone would not show."""
    request = call.approval
    if request is None or request.revision == 1:
        return ""
    is_escalated = request.escalated and request.queue
    notes = [f"The request was escalated to {request.queue}."] if is_escalated else []
    if _edits(request).exists():
        notes.append(f"A reviewer changed the arguments to {exact.dumps(request.arguments)}.")
    return " ".join(notes)
