"""Prometheus metrics, and the export of OpenTelemetry spans."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from wsgiref.simple_server import make_server

from django.conf import settings
from django.db.models import Count, Min
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from prometheus_client import REGISTRY, CollectorRegistry, Histogram, exposition, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from agentstate.accounts import scope
from agentstate.approvals.models import ApprovalRequest, Notification, Status
from agentstate.audit.models import Unsealed
from agentstate.core import activity, clock, extras, valkey
from agentstate.core.database import OUTAGES
from agentstate.jobs import queue
from agentstate.memory.models import Snippet
from agentstate.runtime.models import Run, ToolCall, Undo
from agentstate.runtime.reporting import presence
from agentstate.runtime.transitions import CallStatus

_REQUESTS = Histogram(
    "agentstate_request_seconds",
    "An HTTP request, up to its response's first byte.",
    ["route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 5),
)


class Backlog(Collector):
    """Gauges for the whole installation, so that any one process can report them."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            since = activity.idle_since()  # A scrape is not to wake the database.
            gauges = _while_idle(since) if since else [*_from_database()]
        except OUTAGES:
            gauges = []
        yield from gauges
        yield _gauge("database_up", "Whether the database answered.", bool(gauges))
        with suppress(*valkey.OUTAGES):
            roles = [process["role"] for process in presence.alive()]
            counts = {role: roles.count(role) for role in ("web", "worker", "scheduler")}
            yield _gauges("processes", "Live processes.", "role", counts)


@lru_cache(maxsize=1)
def _while_idle(since: bytes) -> list[GaugeMetricFamily]:
    return [*_from_database()]


def _from_database() -> Iterator[GaugeMetricFamily]:
    with activity.unnoticed(), scope.everywhere():
        runs = Run.objects.filter(finished_at=None)
        counts = dict.fromkeys(["queued", "running", "waiting", "needs_attention"], 0)
        counts |= dict(runs.values_list("status").annotate(Count("pk")))
        yield _gauges("runs", "Unfinished runs.", "status", counts)
        now = clock.now()
        oldest = Run.objects.filter(due_at__lte=now).aggregate(at=Min("due_at"))["at"] or now
        delay = (now - oldest).total_seconds()
        yield _gauge("run_delay_seconds", "The longest wait for a worker.", delay)
        pending = ApprovalRequest.objects.filter(status=Status.PENDING)
        unknown = ToolCall.objects.filter(status=CallStatus.UNKNOWN)
        undelivered = Notification.objects.exclude(job=None)
        for name, about, rows in [
            ("pending_approvals", "Undecided.", pending),
            ("unknown_outcomes", "Calls to settle.", unknown),
            ("unsealed_events", "Not yet in the audit chain.", Unsealed.objects.all()),
            ("undelivered_notifications", "In the outbox.", undelivered),
            ("failed_undos", "Undos that need an admin.", Undo.objects.filter(needs_admin=True)),
            ("failing_jobs", "Background jobs that keep failing.", queue.failing()),
            ("unembedded_snippets", "Found only by keyword.", Snippet.objects.filter(model="")),
        ]:
            yield _gauge(name, about, rows.count())


def registry(*, with_backlog: bool) -> CollectorRegistry:
    """This process's metrics, or under `agentstate up`, those of all its processes."""
    chosen = CollectorRegistry()
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        multiprocess.MultiProcessCollector(chosen)
    else:
        chosen.register(REGISTRY)
    if with_backlog:
        chosen.register(Backlog())
    return chosen


def metrics(request: HttpRequest) -> HttpResponse:
    if not settings.AGENTSTATE_METRICS_TOKEN:
        raise Http404
    if not _has_token(request.headers.get("Authorization", "")):
        return HttpResponse(status=401, headers={"WWW-Authenticate": "Bearer"})
    body = exposition.generate_latest(registry(with_backlog=True))
    return HttpResponse(body, content_type=exposition.CONTENT_TYPE_LATEST)


def serve(port: int, *, with_backlog: bool) -> None:
    """Serve this process's metrics: to whoever has the token, or with none set, on loopback."""
    report = exposition.make_wsgi_app(registry(with_backlog=with_backlog))
    needs_token = bool(settings.AGENTSTATE_METRICS_TOKEN)

    def guarded(environ: dict[str, Any], start_response: Any) -> Any:
        if needs_token and not _has_token(environ.get("HTTP_AUTHORIZATION", "")):
            start_response("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
            return []
        return report(environ, start_response)

    host = "" if needs_token else "127.0.0.1"
    server = make_server(
        host, port, guarded, exposition.ThreadingWSGIServer, exposition._SilentHandler
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()


def _has_token(authorization: str) -> bool:
    return constant_time_compare(authorization, f"Bearer {settings.AGENTSTATE_METRICS_TOKEN}")


def timing(get_response: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], Any]:
    """Middleware that times each request."""

    def timed(request: HttpRequest) -> Any:
        began, response = time.monotonic(), get_response(request)
        route = request.resolver_match.route if request.resolver_match else ""
        _REQUESTS.labels(route, response.status_code).observe(time.monotonic() - began)
        return response

    return timed


def span_exporter() -> Any:
    """None unless OpenTelemetry's usual variables name a collector."""
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("", "TRACES_")):
        return None
    extras.require("opentelemetry.exporter", "OTEL_EXPORTER_OTLP_ENDPOINT")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()


def export_spans() -> None:
    if exporter := span_exporter():
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        os.environ.setdefault("OTEL_SERVICE_NAME", "agentstate")
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)


def _gauge(name: str, about: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"agentstate_{name}", about, value=value)


def _gauges(name: str, about: str, label: str, values: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"agentstate_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
