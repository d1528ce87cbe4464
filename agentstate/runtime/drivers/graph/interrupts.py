"""Turns a graph's interrupts into approval requests, and decisions into resume values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from agentstate.approvals import lifecycle, rules
from agentstate.approvals.models import ApprovalRequest, Status
from agentstate.conversations import history
from agentstate.core.exact import Json
from agentstate.runtime.calls import gates, masking
from agentstate.runtime.definitions import registry
from agentstate.runtime.drivers.base import Lease
from agentstate.runtime.models import Run
from agentstate.runtime.transitions import CallStatus


@dataclass(frozen=True)
class Question:
    tool: str
    arguments: Json
    reason: str = ""
    schema: Json | None = None


def answers(lease: Lease, interrupts: Iterable[Any]) -> dict[str, Any] | None:
    """Each interrupt's answer by id, or None while any is undecided. Call it inside `fenced`."""
    filed = [
        (interrupt, ask(lease, interrupt.id, _questions(interrupt.value)))
        for interrupt in interrupts
    ]
    if any(request.is_pending for _, requests in filed for request in requests):
        return None
    return {
        interrupt.id: lease.tip.masks.unmask(_answer(interrupt.value, asked))
        for interrupt, asked in filed
    }


def ask(lease: Lease, name: str, questions: Sequence[Question]) -> list[ApprovalRequest]:
    """Find or file a request for each question.

    Requests belong to one run, so no fork inherits one.
    """
    run, requests, terms = lease.run, [], registry.of(lease.run).interrupts
    for number, question in enumerate(questions):
        key = f"{run.pk}:{name}:{number}"
        request = ApprovalRequest.objects.filter(requester=run.sender, idempotency_key=key).first()
        if request and request.status == Status.APPROVED:
            rules.require_unblocked(run.organisation_id, request.tool)
        requests.append(
            request
            or lifecycle.file(
                run.sender,
                question.tool[:64],
                _masked_arguments(lease, question),
                rules.tightened(run.organisation_id, question.tool, terms) or terms,
                reason=lease.tip.masks.mask_text(question.reason),
                schema=lease.tip.masks.mask(question.schema),
                idempotency_key=key,
                agent=run.agent,
                conversation_id=run.conversation_id,
                checkpoint_id=history.path(run.branch).values_list("pk", flat=True).last(),
                run_id=run.pk,
            )
        )
    return requests


def _masked_arguments(lease: Lease, question: Question) -> Any:
    tool = registry.of(lease.run).find_tool(question.tool)
    marks = tool.argument_marks if tool else None
    return masking.masked(question.arguments, marks, lease.run, lease.tip.masks)


def _questions(value: Any) -> list[Question]:
    value = to_jsonable_python(value, serialize_unknown=True)
    if _is_review(value):
        return [
            Question(
                action["name"],
                action["args"],
                action.get("description", ""),
                rule.get("args_schema") if "edit" in rule["allowed_decisions"] else _as_is(action),
            )
            for action, rule in zip(value["action_requests"], value["review_configs"], strict=True)
        ]
    if _is_one_call(value):
        return [Question(value["name"], value["args"], value.get("description", ""))]
    fixed = {"properties": {"question": {"const": value}}, "required": ["question", "answer"]}
    return [Question("interrupt", {"question": value, "answer": True}, schema=fixed)]


def _answer(value: Any, requests: list[ApprovalRequest]) -> Any:
    if _is_review(value):
        return {"decisions": [_decision(request) for request in requests]}
    if _is_one_call(value):
        return _decision(requests[0])
    return requests[0].arguments["answer"] if is_granted(requests[0]) else False


def is_granted(request: ApprovalRequest) -> bool:
    return request.status in {Status.APPROVED, Status.EXECUTED, Status.FAILED}


def close_failed_requests(run: Run) -> None:
    """Close approved middleware requests whose calls failed.

    No call owns them, so none closes them.
    """
    approved = ApprovalRequest.objects.filter(
        conversation=run.conversation_id, run_id=run.pk, call_id=None, status=Status.APPROVED
    )
    for request in approved:
        since = run.calls.filter(tool=request.tool, created_at__gte=request.created_at)
        same = [
            call for call in since if request.arguments.items() <= (call.arguments or {}).items()
        ]
        if same and not any(call.status == CallStatus.SUCCEEDED for call in same):
            lifecycle.close(request, Status.FAILED, by=None)


def _decision(request: ApprovalRequest) -> Json:
    if not is_granted(request):
        return {"type": "reject", "message": gates.refusal(request).content}
    if request.arguments == lifecycle.filed_arguments(request):
        return {"type": "approve"}
    return {"type": "edit", "edited_action": {"name": request.tool, "args": request.arguments}}


def _is_review(value: Any) -> bool:
    """Whether it comes from LangChain's human-in-the-loop middleware."""
    return isinstance(value, dict) and {"action_requests", "review_configs"} <= value.keys()


def _is_one_call(value: Any) -> bool:
    """Whether it comes from the same middleware in its `per_call` mode."""
    return isinstance(value, dict) and value.get("type") == "tool_approval" and "args" in value


def _as_is(action: Json) -> Json:
    return {"const": action["args"]}
