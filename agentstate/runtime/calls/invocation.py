"""Calls the engineer's code, and turns its result or exception into an outcome."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncContextDecorator, ContextDecorator, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connection, transaction

from agentstate.accounts import scope
from agentstate.conversations import artifacts, states
from agentstate.conversations.history import Tip
from agentstate.conversations.masks import Masks, masks_in, unmask
from agentstate.conversations.models import Conversation
from agentstate.conversations.states import State
from agentstate.core import database, errors, exact
from agentstate.core.refusals import Invalid
from agentstate.runtime.calls import ledger, results, suspects
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.concurrency.timeouts import Countdown
from agentstate.runtime.context import secrets
from agentstate.runtime.context.recorded_memory import RecordedMemory
from agentstate.runtime.context.remembering import Memory
from agentstate.runtime.context.track_record import Record
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.tools import DidNotHappen, Tool, ToolContext
from agentstate.runtime.models import Run, ToolCall
from agentstate.runtime.transitions import CallStatus
from agentstate_client import doubt

logger = logging.getLogger(__name__)

MAX_YIELDS = 1_000_000
MAX_CAUSES, MAX_FRAMES = 5, 40


class _StateCopy:
    """A tool's own copy of the state, which is made if it asks."""

    def __init__(self, source: Callable[[], State], countdown: Countdown | None = None) -> None:
        self._source, self._countdown = source, countdown
        self.made: State | None = None

    def __call__(self) -> State:
        if self.made is None:
            with self._countdown.held_up() if self._countdown else nullcontext():
                self.made = states.json_copy(self._source())
        return self.made


def context(
    call: ToolCall, state: Callable[[], State], report: Callable[..., None] | None = None
) -> ToolContext:
    run, copy = call.run, state if isinstance(state, _StateCopy) else _StateCopy(state)
    return ToolContext(
        user=run.sender.username,
        external_id=run.sender.external_id or None,
        conversation_id=str(call.conversation_id),
        run_id=str(call.run_id),
        idempotency_key=str(call.idempotency_key),
        attempt=call.attempts,
        context=states.json_copy(run.context),
        partial=unmask(states.json_copy(call.progress or {}).get("partial"), call),
        memory=memory_of(run, call.position, await_turn=copy),
        record=record_of(run),
        _database=partial(database_of, run),
        _state=copy,
        _read=partial(read_artifact, run.conversation),
        _report=report or _not_now,
        _secret=partial(secrets.read, run),
    )


def memory_of(run: Run, position: int, await_turn: Callable[[], object] = bool) -> Memory:
    kind = RecordedMemory if run.replay else Memory
    return kind(run, position, registry.memory_budget(run), await_turn)


@contextmanager
def database_of(run: Run) -> Iterator[None]:
    with scope.of_member(run.sender):
        yield
        if run.replay:
            transaction.set_rollback(True)


def record_of(run: Run) -> Record:
    def digest(tool: str, arguments: dict[str, Any]) -> str:
        agent = registry.of(run)
        if not (
            known := agent.tools.get(tool) or registry.equipped(agent, run.sender).find_tool(tool)
        ):
            raise Invalid(f"There is no tool called {tool}.")
        return known.parameters.digest(arguments)

    return Record(run, digest, sees_other_chats=bool(registry.memory_budget(run)))


@off_loop
def read_artifact(conversation: Conversation, artifact_id: str) -> bytes:
    with scope.of_organisation(conversation.organisation_id):
        (attachment,) = artifacts.find(conversation, [artifact_id])
    return artifacts.read(conversation, attachment)


def run_tool(
    tool: Tool,
    started: ToolCall,
    state: Callable[[], State],
    report: Callable[..., None],
    countdown: Countdown | None,
    masks: Masks,
) -> Outcome:
    ctx = context(started, copy := _StateCopy(state, countdown), report)
    wait = partial(_awaited, countdown=countdown, if_blocking=partial(_blocks_its_loop, started))
    given = masks.unmask(started.arguments)
    try:
        require_no_masks(given)
        arguments = tool.bind(tool.function, tool.parameters.values(given), ctx)
        if tool.effect == "transactional":
            with ctx.database():
                result = _call_to_the_end(tool.function, arguments, wait)
                connection.check_constraints()  # A deferred one must fail the tool, not the run.
        else:
            result = _call_to_the_end(tool.function, arguments, wait)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        logger.info("The tool %s raised.", tool.name, exc_info=True)
        return _patiently(failure)(started, error, masks)
    return _patiently(results.success)(result, copy.made, started.run, masks, tool.result_marks)


def reconcile(tool: Tool | None, doubtful: ToolCall, tip: Tip) -> Outcome | None:
    """What the tool's `reconcile` function says happened, if it has one and it can tell."""
    if not (tool and tool.reconcile):
        return None
    ctx = context(doubtful, lambda: tip.state)
    try:
        require_no_masks(given := tip.masks.unmask(doubtful.arguments))
        values = tool.parameters.values(given)
        result = _call_to_the_end(tool.reconcile, tool.bind(tool.reconcile, values, ctx), _awaited)
    except DidNotHappen as error:
        return Outcome(CallStatus.FAILED, describe(error, doubtful.run, tip.masks))
    except Exception:
        logger.exception("The reconcile function of %s failed.", tool.name)
        return None
    if result is None or (result == [] and inspect.isgeneratorfunction(tool.reconcile)):
        return None
    return results.success(result, ctx.state, doubtful.run, tip.masks, tool.result_marks)


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call a sync or an async function."""
    try:
        result = function(**arguments)
        return _awaited(result) if inspect.isawaitable(result) else result
    finally:
        database.release_connection()


def failure(call: ToolCall, error: BaseException, masks: Masks | None = None) -> Outcome:
    status = ledger.status_of_failure(call, doubt.signs(error))
    return Outcome(status, describe(error, call.run, masks), error=error)


def describe(error: BaseException, run: Run, masks: Masks | None = None) -> str:
    is_ours = isinstance(error, DidNotHappen)
    sentence = f"It did not happen. {error}".strip() if is_ours else errors.describe(error)
    said: str = secrets.redactor(run).redact(sentence)
    return (masks.mask_text(said) if masks else said)[:10_000]  # Cut last, to cut no value in two.


def traceback_of(call: ToolCall, error: BaseException) -> str:
    """Where it and its causes were raised. Their messages may quote anything, so are left out."""
    parts: list[str] = []
    cause: BaseException | None = error
    while cause and len(parts) < MAX_CAUSES:
        frames = traceback.extract_tb(cause.__traceback__)
        theirs = [frame for frame in frames if frame.filename != __file__][-MAX_FRAMES:]
        lines = "".join(traceback.format_list(theirs))
        parts.insert(0, f"Traceback (most recent call last):\n{lines}{type(cause).__name__}")
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    whole = "\n\nThat led to:\n\n".join(parts)
    return str(exact.clean(secrets.redactor(call.run).redact(whole)))


def _patiently(function: Callable[..., Outcome]) -> Callable[..., Outcome]:
    """Masking may write. Outside a transaction, an outage must not lose what the tool did."""
    return function if connection.in_atomic_block else _retrying(function)


_retrying = cache(database.retry_during_outage)


def require_no_masks(unmasked: Any) -> None:
    """An imported conversation has masks without their values. No tool may take one for a value."""
    if masks_in(unmasked):
        raise Invalid(
            "A mask stands for a value that this chat does not have. Ask the user for it."
        )


def _call_to_the_end(
    function: Callable[..., Any], arguments: dict[str, Any], wait: Callable[[Any], Any]
) -> Any:
    """Call a function, then finish whatever it returned undone: a coroutine, a generator."""
    try:
        result = function(**arguments)
        while True:
            match result:
                case _ if inspect.isawaitable(result):
                    result = wait(result)
                case Future():
                    result = result.result()
                case AsyncIterator():
                    result = wait(_exhaust_async(result))
                case Iterator():
                    result = _exhaust(result)
                case ContextDecorator() | AsyncContextDecorator():
                    raise TypeError("It returned a context manager, which nothing enters.")
                case _:
                    return result
    finally:
        database.release_connection()


def _exhaust(iterator: Iterator[Any]) -> Any:
    """Run a generator. Its result is what it returns, or else all that it yielded."""
    yielded: list[Any] = []
    try:
        while True:
            _collect(yielded, next(iterator))
    except StopIteration as end:
        return yielded if end.value is None else end.value


async def _exhaust_async(iterator: AsyncIterator[Any]) -> list[Any]:
    yielded: list[Any] = []
    async for item in iterator:
        _collect(yielded, item)
    return yielded


def _collect(yielded: list[Any], item: Any) -> None:
    if len(yielded) == MAX_YIELDS:
        raise ValueError(f"It yielded more than {MAX_YIELDS:,} values.")
    yielded.append(item)


def _awaited(
    work: Awaitable[Any],
    countdown: Countdown | None = None,
    if_blocking: Callable[[], None] | None = None,
) -> Any:
    if not connection.in_atomic_block:
        return event_loops.watch(work, countdown, if_blocking)
    # On a loop of its own, since its ORM calls must come back to this thread.
    seconds = countdown.timeout.total_seconds() if countdown else None
    return async_to_sync(event_loops.awaited)(asyncio.wait_for(work, seconds))


def _blocks_its_loop(call: ToolCall) -> None:
    logger.warning("The async tool %s blocks its event loop, so it will be kept apart.", call.tool)
    suspects.add(call.run.agent, call.tool, suspects.CONFIRMED_FOR)


def _not_now(*report: Any) -> None:
    raise TypeError("Only the tool itself can report progress.")
