"""Calling the engineer's code, and reading what came of it."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import logging
import re
import threading
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import async_to_sync
from django.db import connection

from accounts import scope
from conversations import artifacts
from conversations import state as states
from conversations.models import Conversation
from conversations.state import State
from runtime import event_loops, progress, results
from runtime.leases import Lease
from runtime.ledger import Outcome
from runtime.models import CallStatus, ToolCall
from runtime.offloop import off_loop
from runtime.remembering import Memory
from runtime.tools import DidNotHappen, Tool, ToolContext
from runtime.track_record import Record

logger = logging.getLogger(__name__)
T = TypeVar("T")

# By name, because requests, httpx, urllib3, aiohttp and the SDKs on top each have their own family.
_IN_DOUBT = re.compile(
    "Timeout|TimedOut|DeadlineExceeded|Connection|Disconnect|TransportError|ProtocolError"
    "|IncompleteRead|ChunkedEncoding|PayloadError|SSLEOFError|OperationalError"
)


class Overdue(TimeoutError):
    pass


def context(call: ToolCall, state: State, lease: Lease | None = None) -> ToolContext:
    run = call.run
    return ToolContext(
        user=run.sender.username,
        conversation_id=str(call.conversation_id),
        run_id=str(call.run_id),
        idempotency_key=str(call.pk),
        attempt=call.attempts,
        state=states.settled(state),
        partial=states.settled(call.progress or {}).get("partial"),
        memory=Memory(run, call.position),
        record=Record(run),
        _member=run.sender,
        _read=partial(read_artifact, run.conversation),
        _report=partial(progress.report, lease, call, call.attempts) if lease else _not_now,
    )


@off_loop
def read_artifact(conversation: Conversation, artifact_id: str) -> bytes:
    with scope.of_organisation(conversation.organisation_id):
        (attachment,) = artifacts.find(conversation, [artifact_id])
    return artifacts.read(conversation, attachment)


def run_tool(tool: Tool, started: ToolCall, lease: Lease) -> Outcome:
    ctx = context(started, lease.tip.state, lease)
    try:
        arguments = tool.bind(tool.function, tool.parameters.values(started.arguments), ctx)
        if tool.effect == "transactional":
            with ctx.database():
                result = call(tool.function, arguments, tool.timeout)
                connection.check_constraints()  # A deferred one must fail the tool, not the run.
        else:
            result = call(tool.function, arguments, tool.timeout)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        logger.info("The tool %s raised.", tool.name, exc_info=True)
        return _failure(tool, error)
    return results.success(result, ctx.state, started.run.conversation)


def overdue(tool: Tool) -> Outcome:
    assert tool.timeout
    return _failure(tool, Overdue(f"It took over {tool.timeout.total_seconds():g} seconds."))


def in_thread(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Unlike an executor's, this thread does not keep the process from ending."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


def reconcile(tool: Tool | None, doubtful: ToolCall, state: State) -> Outcome | None:
    """What the tool's `reconcile` function says happened, if it has one and it can tell."""
    if not (tool and tool.reconcile):
        return None
    ctx = context(doubtful, state)
    try:
        values = tool.parameters.values(doubtful.arguments)
        result = call(tool.reconcile, tool.bind(tool.reconcile, values, ctx))
    except DidNotHappen as error:
        return Outcome(CallStatus.FAILED, _describe(error))
    except Exception:
        logger.exception("The reconcile function of %s failed.", tool.name)
        return None
    return None if result is None else results.success(result, ctx.state, doubtful.run.conversation)


def call(
    function: Callable[..., Any], arguments: dict[str, Any], timeout: timedelta | None = None
) -> Any:
    """Call a sync or an async function to its end."""
    try:
        result = function(**arguments)
        if not inspect.isawaitable(result):
            return result
        if timeout:
            result = asyncio.wait_for(result, timeout.total_seconds())
        if connection.in_atomic_block:  # Its ORM calls must come back to this thread.
            return async_to_sync(event_loops.awaited)(result)
        return event_loops.wait_for(result, "tools")
    finally:
        scope.release_connection()


def names_doubt(exception_names: Iterable[str]) -> bool:
    return any(map(_IN_DOUBT.search, exception_names))


def _failure(tool: Tool, error: BaseException) -> Outcome:
    unknown = tool.effect in {"once", "idempotent"} and _leaves_doubt(error)
    status = CallStatus.UNKNOWN if unknown else CallStatus.FAILED
    return Outcome(status, _describe(error), error=error)


def _not_now(*report: Any) -> None:
    raise TypeError("Only the tool itself can report progress.")


def _describe(error: BaseException) -> str:
    if isinstance(error, DidNotHappen):
        return f"It did not happen. {error}".strip()
    return f"{type(error).__name__}: {error}"[:10_000]


def _leaves_doubt(error: BaseException | None, depth: int = 20) -> bool:
    """Whether a timeout or a broken connection lies anywhere behind the error."""
    if error is None or not depth or isinstance(error, DidNotHappen):
        return False
    if names_doubt(kind.__name__ for kind in type(error).__mro__):
        return True
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    wrapped = [argument for argument in error.args if isinstance(argument, BaseException)]
    behind = [error.__cause__ or error.__context__, *grouped, *wrapped]
    return any(_leaves_doubt(cause, depth - 1) for cause in behind)
