"""Calling the engineer's code, and reading what came of it."""

import asyncio
import concurrent.futures
import inspect
import logging
import re
import threading
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, TypeVar

from asgiref.sync import async_to_sync
from django.db import connection

from accounts import scope
from conversations import artifacts
from conversations import state as states
from conversations.messages import Attachment
from conversations.models import Conversation
from conversations.state import State
from runtime import results
from runtime.leases import LeaseLost
from runtime.ledger import Outcome
from runtime.models import CallStatus, ToolCall
from runtime.tools import DidNotHappen, Tool, ToolContext

logger = logging.getLogger(__name__)
T = TypeVar("T")

# By name, because requests, httpx, urllib3, aiohttp and the SDKs on top each have their own family.
_IN_DOUBT = re.compile(
    "Timeout|TimedOut|DeadlineExceeded|Connection|Disconnect|TransportError|ProtocolError"
    "|IncompleteRead|ChunkedEncoding|PayloadError|SSLEOFError|OperationalError"
)


def context(call: ToolCall, state: State) -> ToolContext:
    return ToolContext(
        user=call.run.sender.username,
        conversation_id=str(call.conversation_id),
        run_id=str(call.run_id),
        idempotency_key=str(call.pk),
        attempt=call.attempts,
        state=states.settled(state),
        _member=call.run.sender,
        _read=partial(read_artifact, call.run.conversation),
    )


def read_artifact(conversation: Conversation, artifact_id: str) -> bytes:
    def find() -> Attachment:
        with scope.of_organisation(conversation.organisation_id):
            return artifacts.find(conversation, [artifact_id])[0]

    # In a thread of its own, because async tools call this too and the ORM refuses an event loop.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return artifacts.read(conversation, thread.submit(find).result())


def run_tool(tool: Tool, started: ToolCall, state: State) -> Outcome:
    ctx = context(started, state)
    try:
        arguments = tool.bind(tool.function, tool.parameters.values(started.arguments), ctx)
        if tool.effect == "transactional":
            with ctx.database():
                result = call(tool.function, arguments)
                connection.check_constraints()  # A deferred one must fail the tool, not the run.
        else:
            result = call(tool.function, arguments)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        logger.info("The tool %s raised.", tool.name, exc_info=True)
        unknown = tool.effect in {"once", "idempotent"} and _leaves_doubt(error)
        return Outcome(CallStatus.UNKNOWN if unknown else CallStatus.FAILED, _describe(error))
    return results.success(result, ctx.state, started.run.conversation)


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


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call a sync or an async function to its end."""
    try:
        result = function(**arguments)
        if not inspect.isawaitable(result):
            return result
        if connection.in_atomic_block:  # Its ORM calls must come back to this thread.
            return async_to_sync(_awaited)(result)
        return wait_for(result, "tools")
    finally:
        scope.release_connection()


def wait_for(work: Awaitable[T], loop: str, *, unless: threading.Event | None = None) -> T:
    """Run it on a long-lived event loop, so that async clients can keep their connections."""
    future = asyncio.run_coroutine_threadsafe(_awaited(work), _event_loop(loop))
    while not concurrent.futures.wait([future], timeout=0.2).done:
        if unless and unless.is_set():
            future.cancel()
            raise LeaseLost
    return future.result()


async def _awaited(work: Awaitable[T]) -> T:
    try:
        return await work
    except SystemExit as error:  # It would end the loop, and all else on it.
        raise RuntimeError(f"It called exit({error.code}).") from error


@cache
def _event_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop


def _describe(error: BaseException) -> str:
    if isinstance(error, DidNotHappen):
        return f"It did not happen. {error}".strip()
    return f"{type(error).__name__}: {error}"[:10_000]


def _leaves_doubt(error: BaseException | None, depth: int = 20) -> bool:
    """Whether a timeout or a broken connection lies anywhere behind the error."""
    if error is None or not depth or isinstance(error, DidNotHappen):
        return False
    if any(_IN_DOUBT.search(kind.__name__) for kind in type(error).__mro__):
        return True
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    wrapped = [argument for argument in error.args if isinstance(argument, BaseException)]
    behind = [error.__cause__ or error.__context__, *grouped, *wrapped]
    return any(_leaves_doubt(cause, depth - 1) for cause in behind)
