"""Whether the server can serve, and what it says while it cannot."""

import errno
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin
from psycopg.errors import DiskFull

from agentstate.core import activity, clock
from agentstate.core.database import OUTAGES
from agentstate.http import errors
from agentstate.http.errors import OUTAGE

PROBES = ALIVE, READY = "/healthz", "/readyz"

LEAST_FREE = 16 * 2**20  # PostgreSQL needs as much for its next log file.
_has_been_ready = threading.Event()


def probes(get_response: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], Any]:
    """Middleware for the probes. It comes first: a load balancer sends no host name or TLS."""

    def answer(request: HttpRequest) -> Any:
        if request.path == ALIVE:
            return JsonResponse({"status": "alive"})
        return _ready() if request.path == READY else get_response(request)

    return answer


def _ready() -> HttpResponse:
    """Valkey does not count: without it, messages are still accepted, and run later."""
    if _has_full_disk():
        return JsonResponse({"detail": errors.DISK_FULL}, status=503)
    try:
        with activity.unnoticed():
            # A probe is not to wake the database, once this process is known to reach it.
            if not (_has_been_ready.is_set() and activity.idle_since()):
                clock.now()
                _has_been_ready.set()
    except OUTAGES:
        return JsonResponse({"detail": OUTAGE}, status=503)
    return JsonResponse({"status": "ready"})


def _has_full_disk() -> bool:
    try:
        spool = tempfile.gettempdir()
    except FileNotFoundError:  # It could write to no folder.
        return True
    for folder in (spool, *settings.AGENTSTATE_FOLDERS):
        with suppress(FileNotFoundError):
            if shutil.disk_usage(folder).free < LEAST_FREE:
                return True
    return False


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if getattr(error, "errno", None) == errno.ENOSPC or isinstance(error.__cause__, DiskFull):
            status, sentence = 507, errors.DISK_FULL
        elif isinstance(error, OUTAGES):
            status, sentence = 503, OUTAGE
        else:
            return None
        response: HttpResponse = JsonResponse(
            errors.body(request.path, status, sentence), status=status
        )
        wants_html = "text/html" in request.headers.get("Accept", "")
        if wants_html and not (
            "HX-Request" in request.headers or request.path.startswith(errors.PROTOCOLS)
        ):
            page = render_to_string("error.html", {"title": "Back soon", "sentence": sentence})
            response = HttpResponse(page, status=status)
        response["Retry-After"] = "2"
        return response
