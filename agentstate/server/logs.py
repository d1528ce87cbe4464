"""Logs as text without secrets, or as JSON lines that also hold no message's content."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any

from opentelemetry import trace

from agentstate.core import redaction


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return str(redaction.for_logs.redact(super().format(record)))


class JsonFormatter(logging.Formatter):
    """Leaves out exceptions' messages and libraries' arguments, which may quote anything."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
        }
        if match := getattr(getattr(record, "request", None), "resolver_match", None):
            line |= {"route": match.route, "status": getattr(record, "status_code", None)}
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["stack"] = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
        if (span := trace.get_current_span().get_span_context()).is_valid:
            line |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        return json.dumps(redaction.for_logs.redact(line))


def _message(record: logging.LogRecord) -> str:
    if record.name.partition(".")[0] != "agentstate":
        is_template = isinstance(record.msg, str) and record.args
        return str(record.msg) if is_template else f"See {record.module}.py, line {record.lineno}."
    given = record.args if isinstance(record.args, tuple) else ()
    safe = tuple(
        type(argument).__name__ if isinstance(argument, BaseException) else argument
        for argument in given
    )
    return str(record.msg) % safe if safe else str(record.msg)
