from uuid import UUID

from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from agentstate.core.encryption import UnknownKey
from agentstate.core.refusals import Refused
from agentstate.http import errors, throttling
from agentstate.runtime.triggers import hooks

_STATUSES = {hooks.BadSignature: 401, UnknownKey: 503}  # After a 503, the sender tries again.


@csrf_exempt
@require_POST
def receive(request: HttpRequest, pk: UUID) -> JsonResponse:
    if not (hook := hooks.find(pk)):
        return JsonResponse({"detail": "There is no such hook."}, status=404)
    if len(request.body) > hooks.MAX_SIZE:
        too_large = f"A payload has at most {hooks.MAX_SIZE:,} bytes."
        return JsonResponse({"detail": too_large}, status=413)
    try:
        hooks.verify(hook, request.body, request.headers)
        throttling.count(hook.owner, hook.organisation.max_requests)
        delivery, is_new = hooks.receive(hook, request.headers["webhook-id"], request.body)
    except Refused as refusal:
        status = _STATUSES.get(type(refusal)) or errors.status_of(refusal)
        return JsonResponse(
            {"detail": str(refusal)}, status=status, headers=errors.headers_of(refusal)
        )
    started = {"run": delivery.run_id, "conversation": delivery.conversation_id}
    return JsonResponse(started, status=202 if is_new else 200)
