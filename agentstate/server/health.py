"""Whether the server can serve, and what it says while it cannot."""

import threading
from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from agentstate.core import activity, clock
from agentstate.core.database import OUTAGES
from agentstate.http import errors
from agentstate.http.errors import OUTAGE

PROBES = ALIVE, READY = "/healthz", "/readyz"

_has_been_ready = threading.Event()


def probes(get_response: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], Any]:
    """Middleware for the probes. It comes first: a load balancer sends no host name or TLS."""

    def answer(request: HttpRequest) -> Any:
        if request.path == ALIVE:
            return JsonResponse({"status": "alive"})
        return _ready() if request.path == READY else get_response(request)

    return answer


def _ready() -> HttpResponse:
    """Only the database counts. Without Valkey, messages are still accepted, and run later."""
    try:
        with activity.unnoticed():
            # A probe is not to wake the database, once this process is known to reach it.
            if not (_has_been_ready.is_set() and activity.idle_since()):
                clock.now()
                _has_been_ready.set()
    except OUTAGES:
        return JsonResponse({"detail": OUTAGE}, status=503)
    return JsonResponse({"status": "ready"})


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OUTAGES):
            return None
        response: HttpResponse = JsonResponse(errors.body(request.path, 503, OUTAGE), status=503)
        wants_html = "text/html" in request.headers.get("Accept", "")
        if wants_html and not (
            "HX-Request" in request.headers or request.path.startswith(errors.PROTOCOLS)
        ):
            page = render_to_string("error.html", {"title": "Back soon", "sentence": OUTAGE})
            response = HttpResponse(page, status=503)
        response["Retry-After"] = "2"
        return response
