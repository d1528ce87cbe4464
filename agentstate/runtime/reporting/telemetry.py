"""Spans and counts for runs, model calls and tools. They carry names and ids, never content."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from opentelemetry import trace
from prometheus_client import Counter, Histogram

from agentstate.runtime.models import Run, ToolCall

_BUCKETS = (0.01, 0.05, 0.25, 1, 2.5, 10, 30, 120, 600)
_LABELS = ["agent", "name", "outcome"]
_WORK = Histogram("agentstate_run_work_seconds", "A stretch of work.", _LABELS, buckets=_BUCKETS)
_MODELS = Histogram("agentstate_model_call_seconds", "A model call.", _LABELS, buckets=_BUCKETS)
_TOOLS = Histogram("agentstate_tool_call_seconds", "A tool's attempt.", _LABELS, buckets=_BUCKETS)
TOKENS = Counter("agentstate_tokens", "Tokens that models counted.", ["agent", "direction"])

_tracer = trace.get_tracer("agentstate")


@dataclass
class Observed:
    span: trace.Span
    outcome: str = "succeeded"


def work_on(run: Run) -> AbstractContextManager[Observed]:
    ids = {"agentstate.run.id": str(run.pk), "gen_ai.conversation.id": str(run.conversation_id)}
    return _observed(_WORK, "invoke_agent", run.agent, run.agent, ids)


def model_call(agent: str, model: str) -> AbstractContextManager[Observed]:
    return _observed(_MODELS, "chat", agent, model, {"gen_ai.request.model": model})


def tool_call(call: ToolCall) -> AbstractContextManager[Observed]:
    about = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": str(call.pk)}
    return _observed(_TOOLS, "execute_tool", call.run.agent, call.tool, about)


@contextmanager
def _observed(
    histogram: Histogram, operation: str, agent: str, name: str, about: dict[str, str]
) -> Iterator[Observed]:
    about |= {"gen_ai.operation.name": operation, "gen_ai.agent.name": agent}
    began = time.monotonic()
    with _tracer.start_as_current_span(
        f"{operation} {name}",
        attributes=about,
        record_exception=False,  # Its message may quote a user.
        set_status_on_exception=False,
    ) as span:
        observed = Observed(span)
        try:
            yield observed
        except BaseException as error:
            observed.outcome = "failed"
            span.set_attribute("error.type", type(error).__name__)
            raise
        finally:
            span.set_attribute("agentstate.outcome", outcome := str(observed.outcome))
            if outcome in {"failed", "unknown"}:
                span.set_status(trace.StatusCode.ERROR)
            histogram.labels(agent, name, outcome).observe(time.monotonic() - began)
