import logging
from typing import Any
from urllib.parse import parse_qsl

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from agentstate.approvals.decisions import DECISIONS
from agentstate.approvals.models import SlackApp
from agentstate.approvals.slack import connection, interactions
from agentstate.approvals.slack.blocks import REASON_FIELD
from agentstate.core import exact
from agentstate.core.encryption import UnknownKey

logger = logging.getLogger(__name__)

MAX_SIZE = 1_000_000  # Bytes.


@csrf_exempt
@require_POST
def receive(request: HttpRequest) -> HttpResponse:
    if len(request.body) > MAX_SIZE:
        return JsonResponse({"detail": f"A request has at most {MAX_SIZE:,} bytes."}, status=413)
    try:
        form = exact.clean(dict(parse_qsl(request.body.decode(), max_num_fields=100)))
        payload = exact.loads(form["payload"]) if "payload" in form else None
        team_id = str(payload["team"]["id"] if payload else form["team_id"])
    except (KeyError, TypeError, ValueError):
        team_id = ""
    try:
        if not (team_id and (app := connection.signed_by(team_id, request.body, request.headers))):
            return JsonResponse(
                {"detail": "This is not signed by a connected Slack app."}, status=401
            )
        return _interaction(app, payload) if payload else _command(app, form)
    except (LookupError, TypeError, ValueError):
        return JsonResponse({"detail": "This is not what Slack sends."}, status=400)
    except (connection.SlackError, UnknownKey) as error:
        logger.warning("A request from Slack could not be answered: %s", error)
        return JsonResponse({"detail": "It could not be answered. Try again."}, status=503)


def _command(app: SlackApp, form: dict[str, str]) -> HttpResponse:
    answer = interactions.command(
        app, form["user_id"], form.get("user_name", ""), form.get("text", "")
    )
    return JsonResponse({"response_type": "ephemeral", "text": answer})


def _interaction(app: SlackApp, payload: Any) -> HttpResponse:
    user = exact.clean(payload["user"]["id"])
    if payload["type"] == "block_actions":
        if (action := payload["actions"][0])["action_id"] in DECISIONS:  # Or it is the link.
            interactions.click(
                app, user, action["action_id"], action["value"], payload["trigger_id"]
            )
    elif payload["type"] == "view_submission":
        view = payload["view"]
        comment = view["state"]["values"][REASON_FIELD][REASON_FIELD].get("value") or ""
        if notice := interactions.submit(
            app, user, view["callback_id"], view["private_metadata"], comment
        ):
            return JsonResponse({"response_action": "update", "view": notice})
    return HttpResponse()
