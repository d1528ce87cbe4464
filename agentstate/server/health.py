"""Whether the server can serve, and what it says while it cannot."""

from collections.abc import Callable
from typing import Any

from django.db import connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from agentstate.accounts import scope
from agentstate.core.database import OUTAGES

OUTAGE = "The database is not available. Nothing is lost; try again in a moment."


def probes(get_response: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], Any]:
    """Middleware, ahead of all checks: a load balancer asks by address, and without TLS."""

    def answer(request: HttpRequest) -> Any:
        if request.path == "/healthz":
            return JsonResponse({"status": "alive"})
        return _ready() if request.path == "/readyz" else get_response(request)

    return answer


def _ready() -> HttpResponse:
    """Valkey is not asked: without it, messages are still accepted and run when it is back."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT agentstate_now()")
    except OUTAGES:
        return JsonResponse({"detail": OUTAGE}, status=503)
    finally:
        scope.release_connection()
    return JsonResponse({"status": "ready"})


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OUTAGES):
            return None
        response: HttpResponse = JsonResponse({"detail": OUTAGE}, status=503)
        if request.path.startswith("/v1/"):
            response = JsonResponse(
                {"error": {"message": OUTAGE, "type": "server_error"}}, status=503
            )
        elif (
            "text/html" in request.headers.get("Accept", "") and "HX-Request" not in request.headers
        ):
            page = render_to_string("error.html", {"title": "Back soon", "sentence": OUTAGE})
            response = HttpResponse(page, status=503)
        response["Retry-After"] = "2"
        return response
