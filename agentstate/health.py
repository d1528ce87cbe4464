"""Whether the server can serve, and what it says while it cannot."""

from django.db import InterfaceError, OperationalError, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from accounts import scope

OUTAGE = "The database is not available. Nothing is lost; try again in a moment."


def alive(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"status": "alive"})


def ready(request: HttpRequest) -> HttpResponse:
    """Valkey is not asked: without it, messages are still accepted and run when it is back."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT agentstate_now()")
    scope.release_connection()
    return JsonResponse({"status": "ready"})


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OperationalError | InterfaceError):
            return None
        response: HttpResponse = JsonResponse({"detail": OUTAGE}, status=503)
        if "text/html" in request.headers.get("Accept", "") and "HX-Request" not in request.headers:
            page = render_to_string("error.html", {"title": "Back soon", "sentence": OUTAGE})
            response = HttpResponse(page, status=503)
        response["Retry-After"] = "2"
        return response
