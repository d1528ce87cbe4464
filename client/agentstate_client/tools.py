"""An outside program's function, under the server's ledger and approvals."""

import asyncio
import dataclasses
import hashlib
import inspect
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from types import GeneratorType
from typing import Any, Literal, TypeVar, cast

import httpx

from agentstate_client import doubt
from agentstate_client.arguments import dumps, split
from agentstate_client.errors import AlreadyDone, ApiError, CallFailed, OutcomeUnknown, Pending

RENEW_EVERY = 3

EffectKind = Literal["read", "idempotent", "once"]
Function = TypeVar("Function", bound=Callable[..., Any])

_current: ContextVar[str] = ContextVar("call")


@dataclass(frozen=True)
class Approval:
    """Who must agree before a tool runs. It has the same fields as `agentstate.Approval`."""

    queue: str = "default"
    level: int = 1
    reviewers: int = 1
    deadline: timedelta | None = None
    escalate_to: str | None = None
    confirm: bool = False
    _: dataclasses.KW_ONLY
    by: Sequence[str | None] | None = None
    standing: bool = True

    def as_json(self) -> dict[str, Any]:
        options = dataclasses.asdict(self)
        deadline = options.pop("deadline")
        options["deadline_seconds"] = deadline and max(1, int(deadline.total_seconds()))
        return {name: value for name, value in options.items() if value is not None}


Policy = bool | Approval | Callable[..., Approval | bool | None] | None


def idempotency_key() -> str:
    """Inside a tool: the same on every attempt at this call, and on no other call."""
    return _current.get()


@dataclass(frozen=True)
class ToolOptions:
    request: Callable[..., Any]  # `Client.request`.
    name: str | None
    effect: EffectKind
    approval: Policy
    key: Callable[..., str] | None
    wait: timedelta
    agent: str

    def wrap(self, function: Function) -> Function:
        signature, name = inspect.signature(function), self.name or function.__name__

        if inspect.isasyncgenfunction(function):
            raise TypeError(f"{name} is an async generator. A tool has to return its result.")

        def attempt(args: Any, kwargs: Any) -> "Attempt":
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return Attempt(self, name, bound.arguments)

        @wraps(function)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            if not (this := attempt(args, kwargs)).begin():
                return this.earlier_result
            try:
                with this.holding():
                    result = _finished(name, function(*args, **kwargs))
            except Exception as error:
                this.fail(error)
                raise
            return this.succeed(result)

        @wraps(function)
        async def waiting(*args: Any, **kwargs: Any) -> Any:
            if not await asyncio.to_thread((this := attempt(args, kwargs)).begin):
                return this.earlier_result
            try:
                with this.holding():
                    result = function(*args, **kwargs)
                    while inspect.isawaitable(result):
                        result = await result
                    result = _finished(name, result)
            except Exception as error:
                await asyncio.to_thread(this.fail, error)
                raise
            return await asyncio.to_thread(this.succeed, result)

        is_async = any(map(inspect.iscoroutinefunction, [function, type(function).__call__]))
        return cast(Function, waiting if is_async else blocking)


class Attempt:
    def __init__(self, options: ToolOptions, tool: str, values: dict[str, Any]) -> None:
        self.options, self.id = options, uuid.uuid4().hex
        self.call: dict[str, Any] = {}
        arguments, contexts = split(values)
        asked = _asked(options.approval, values) if callable(options.approval) else options.approval
        approval = Approval() if asked is True else asked or None
        identity = dumps([arguments, contexts] if contexts else arguments)
        by_default = self.id if options.effect == "read" and not approval else identity
        key = dumps(_asked(options.key, values)) if options.key else by_default
        self.key = hashlib.sha256(key.encode()).hexdigest()
        self.body = {
            "tool": tool,
            "arguments": json.loads(dumps(arguments)),
            "effect": options.effect,
            "approval": approval and approval.as_json(),
            "agent": options.agent,
            "attempt": self.id,
        }

    @property
    def earlier_result(self) -> Any:
        """The result of the earlier call.

        With no `key`, raise AlreadyDone so that the program decides.
        """
        result = self.call["result"]
        with suppress(TypeError, ValueError):  # An admin settled it in words, or it was erased.
            result = json.loads(result)
        if not self.options.key:
            raise AlreadyDone(self.call, result)
        return result

    def begin(self) -> bool:
        """True if the function is to run now, False if it has run."""
        deadline, tool = time.monotonic() + self.options.wait.total_seconds(), self.body["tool"]
        while True:
            call = self.call = self.options.request(
                "POST", "calls/", self.body, idempotency_key=self.key
            )
            if call["yours"] or call["status"] == "succeeded":
                return bool(call["yours"])
            if call["status"] == "unknown":
                raise OutcomeUnknown(f"It is not known whether {tool} took effect.", call)
            if call["status"] not in {"pending", "started"}:
                raise CallFailed(call["result"], call)
            if (left := deadline - time.monotonic()) <= 0:
                doing = "waits for a decision" if call["status"] == "pending" else "is running"
                raise Pending(f"{tool} {doing}. Call it again later.", call)
            time.sleep(min(left, 1))

    @contextmanager
    def holding(self) -> Iterator[None]:
        def renew() -> None:
            while not is_over.wait(RENEW_EVERY):
                with suppress(ApiError, httpx.HTTPError):
                    self._post("heartbeat")

        is_over, token = threading.Event(), _current.set(self.call["idempotency_key"])
        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
            _current.reset(token)

    def succeed(self, result: Any) -> Any:
        """Report the result, and return it even if the server cannot be told."""
        with suppress(ApiError, httpx.HTTPError):
            self._post("result", result=dumps(result))
        return result

    def fail(self, error: Exception) -> None:
        said = f"{type(error).__name__}: {error}"[:10_000]
        with suppress(ApiError, httpx.HTTPError):
            self._post(
                "result", result=said, error_types=sorted({"Exception", *doubt.signs(error)})
            )

    def _post(self, action: str, **body: Any) -> None:
        path = f"calls/{self.call['id']}/{action}/"
        self.options.request("POST", path, {"attempt": self.id, **body})


def _finished(name: str, result: Any) -> Any:
    """Exhaust a generator and refuse an awaitable, so that unfinished work is never recorded as
    done.
    """
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError(f"{name} returned async work that it had not done. It has to await that.")
    return list(result) if isinstance(result, GeneratorType | map) else result


def _asked(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    """Call the function with only the arguments that its signature names."""
    named = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
    return function(**{name: value for name, value in values.items() if takes_all or name in named})
