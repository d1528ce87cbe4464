"""Declaring tools."""

import asyncio
import copy
import inspect
import re
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from types import MethodType
from typing import TYPE_CHECKING, Any, Self, get_args, overload

from agentstate.approvals.policy import Approval
from agentstate.core import names
from agentstate.runtime.definitions import expiry, keywords, sensitive, signatures
from agentstate.runtime.definitions.expiry import UndoAfter
from agentstate.runtime.definitions.parameters import Parameters, SchemaParameters
from agentstate.runtime.transitions import EffectKind

if TYPE_CHECKING:
    from agentstate.runtime.context.remembering import Memory
    from agentstate.runtime.context.track_record import Record
    from agentstate.runtime.models import ToolCall

ApprovalPolicy = bool | Approval | Callable[..., Approval | bool | None] | None
RESULT = "result"  # The parameter by which an undo gets the result of the call that it reverses.


class DidNotHappen(Exception):
    """Raised by a tool or its `reconcile` function when it is sure that nothing took effect."""


class CallFailed(Exception):
    """Raised in a hosted graph's node when a tool that it called failed or was not approved."""


@dataclass(frozen=True)
class Retry:
    """Tries a tool up to `attempts` times for the exceptions `on`. The waits double from `delay`,
    up to an hour. A `once` tool is tried again only after `DidNotHappen`."""

    attempts: int = 3
    delay: timedelta = timedelta(seconds=1)
    on: type[BaseException] | tuple[type[BaseException], ...] = Exception

    def __post_init__(self) -> None:
        if not 1 <= self.attempts <= 1000:
            raise ValueError("attempts must be from 1 to 1,000.")

    def delay_after(self, attempt: int) -> timedelta:
        doubled: timedelta = self.delay * 2 ** min(attempt - 1, 12)
        return max(self.delay, min(doubled, timedelta(hours=1)))


@dataclass(frozen=True)
class ToolContext:
    """What a tool or a policy gets as `ctx`.

    Attributes:
        user: The name of the member who sent the message.
        external_id: If they are a customer: your product's id for them.
        email: Their email address, or "".
        conversation_id: The chat's id.
        run_id: The run's id.
        idempotency_key: The same on every attempt at this action, and on no other.
        attempt: The number of this attempt.
        context: The conversation's `context`, overridden by the message's.
        partial: What an earlier attempt saved with `progress`, or None.
        memory: The user's `Memory`.
        record: The agent's `Record` with this user.
    """

    user: str
    external_id: str | None
    email: str
    conversation_id: str
    run_id: str
    idempotency_key: str
    attempt: int
    context: dict[str, Any]
    partial: Any
    memory: "Memory" = field(repr=False)
    record: "Record" = field(repr=False)
    _database: Callable[[], AbstractContextManager[None]] = field(repr=False)
    _groups: Callable[[], list[str]] = field(repr=False)
    _manager: Callable[[], str | None] = field(repr=False)
    _state: Callable[[], dict[str, Any]] = field(repr=False)
    _read: Callable[[str], tuple[str, bytes]] = field(repr=False)  # A file's name and content.
    _report: Callable[..., None] = field(repr=False)
    _secret: Callable[[str], str] = field(repr=False)
    _call: "ToolCall" = field(repr=False)  # For the tools of MCP servers and of documents.

    @property
    def groups(self) -> list[str]:
        """The names of the user's groups."""
        return self._groups()

    @property
    def manager(self) -> str | None:
        """The name of the user's manager, if they have one."""
        return self._manager()

    @property
    def state(self) -> dict[str, Any]:
        """The agent's state. Changes to it are saved if the tool succeeds."""
        return self._state()

    def progress(self, done: float, total: float, note: str = "", *, partial: Any = None) -> None:
        """Show how far it has come, and save `partial`, a JSON value, to go on from."""
        self._report(done, total, note, partial)

    def read(self, artifact_id: str) -> bytes:
        """The whole of one of this conversation's files."""
        return self._read(artifact_id)[1]

    def secret(self, name: str) -> str:
        """The user's secret of this name, or else their organisation's, or else LookupError."""
        return self._secret(name)

    def database(self) -> AbstractContextManager[None]:
        """A transaction on agentstate's database that sees what the user may see."""
        return self._database()


# What takes a direct call of a tool: in a hosted graph the ledger, and in a rehearsal a refusal.
hosted: ContextVar[Callable[["Tool", dict[str, Any]], Any] | None] = ContextVar(
    "hosted", default=None
)


# In a hosted graph: the calls of async tools, by which one that nothing awaited is noticed.
handed_out: ContextVar[list[tuple[str, Coroutine[Any, Any, Any]]]] = ContextVar("handed_out")


class Tool:
    parameters: Parameters | SchemaParameters
    context_name, returns_text = "", False
    needs_the_date = False  # A model that has this tool is told today's date.
    needs_a_chat = False  # The gateway cannot serve it.
    reads_documents = False
    result_marks: dict[str, Any] | None = None  # Its result's schema, if any of it is `Sensitive`.

    @keywords.explained("tool", keywords.FOR_TOOL)
    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        effect: EffectKind = "once",
        approval: ApprovalPolicy = None,
        reconcile: Callable[..., Any] | None = None,
        cache: timedelta | None = None,
        timeout: timedelta | None = None,
        retry: Retry | None = None,
        isolated: bool = False,
        undo: Callable[..., Any] | None = None,
        undo_after: UndoAfter = None,
    ) -> None:
        self.function, self.effect, self.timeout, self.retry = function, effect, timeout, retry
        self.isolated = isolated
        self.approval, self.reconcile, self.cache = approval, reconcile, cache
        self.name = name or signatures.name_of(function)
        if not re.fullmatch(names.TOOL, self.name):
            raise ValueError(f"The tool name {self.name!r} is not 1 to 64 letters, digits, - or _.")
        if effect not in get_args(EffectKind):
            raise ValueError(
                f"{self.name}: effect must be one of {', '.join(get_args(EffectKind))}."
            )
        if not (isinstance(approval, bool | Approval | None) or callable(approval)):
            raise TypeError(f"{self.name}: approval must be True, an Approval or a function.")
        if cache is not None and not (effect == "read" and isinstance(cache, timedelta)):
            raise ValueError(f"{self.name}: cache takes a timedelta, and needs effect='read'.")
        if timeout is not None and not (isinstance(timeout, timedelta) and timeout > timedelta()):
            raise ValueError(f"{self.name}: timeout takes a positive timedelta.")
        if not isinstance(retry, Retry | None):
            raise TypeError(f"{self.name}: retry takes a Retry.")
        self._describe(function)
        if not (undo is None or callable(undo)):
            raise TypeError(f"{self.name}: undo takes the tool itself, such as undo=revoke.")
        self.undo = undo if isinstance(undo, Tool | None) else Tool(undo)
        self.undo_after = undo_after
        self._check_undo()

    def _check_undo(self) -> None:
        """Refuse now an undo that could not be called when it is needed."""
        if self.undo is None:
            if self.undo_after is not None:
                raise ValueError(f"{self.name}: undo_after needs an undo.")
            return
        if "read" in {self.effect, self.undo.effect}:
            raise ValueError(f"{self.name}: a tool that only reads has no undo, and is none.")
        own = self.parameters.names
        if RESULT in own & self.undo.parameters.names:
            raise TypeError(
                f"{self.name}: an undo's `result` is the call's result. Rename the parameter."
            )
        self._require_given(self.undo.name, self.undo.__signature__.parameters, own | {RESULT})
        if callable(self.undo_after):
            named = {p.name: p for p in signatures.parameters_of(self.undo_after)}
            self._require_given("undo_after", named, own | {self.context_name})
        else:
            try:
                expiry.checked(self.undo_after)
            except ValueError as error:
                raise ValueError(f"{self.name}: {error}.") from None

    def _require_given(
        self, function: str, named: Mapping[str, inspect.Parameter], given: set[str]
    ) -> None:
        for name, parameter in named.items():
            is_needed = parameter.default is parameter.empty
            if is_needed and name not in given and parameter.kind is not parameter.VAR_KEYWORD:
                raise TypeError(
                    f"{self.name}: {function} needs `{name}`, but can be given only "
                    f"{', '.join(sorted(filter(None, given)))}."
                )

    def _describe(self, function: Callable[..., Any]) -> None:
        named = {parameter.name: parameter for parameter in signatures.parameters_of(function)}
        hints = {n: self._hint(p) for n, p in named.items() if p.annotation is not p.empty}
        self.context_name = next(
            (n for n in named if hints.get(n, ToolContext if n == "ctx" else None) is ToolContext),
            "ctx" if "ctx" not in named else "",
        )
        returned = self._result_hint(inspect.signature(function).return_annotation)
        self.returns_text = returned in sensitive.TEXTS
        self.result_marks = sensitive.schema_of(returned)
        given = [p for p in named.values() if p.name != self.context_name]
        docstring = signatures.documentation(function)
        self.description, described = signatures.split(docstring)
        self.parameters = Parameters(self.name, given, hints, described)
        # So that other frameworks take it for a function without `ctx`.
        self.__name__ = self.__qualname__ = self.name
        self.__doc__ = docstring or self.name
        self.__annotations__ = {p.name: hints.get(p.name, Any) for p in given}
        self.__signature__ = inspect.Signature(
            [p.replace(annotation=self.__annotations__[p.name]) for p in given]
        )

    def _hint(self, parameter: inspect.Parameter) -> Any:
        try:
            known = {"ToolContext": ToolContext}
            return signatures.hint_of(self.function, parameter.annotation, known)
        except NameError as error:
            raise TypeError(
                f"{self.name}: the type of {parameter.name} is needed to check it, but {error}. "
                "Import it outside `if TYPE_CHECKING`."
            ) from None

    def _result_hint(self, annotation: Any) -> Any:
        try:
            return signatures.hint_of(self.function, annotation, {"Sensitive": sensitive.Sensitive})
        except Exception:  # Only its marks are needed, so it may be meant for type checkers alone.
            return sensitive.ANYTHING if "Sensitive" in str(annotation) else Any

    def __get__(self, instance: Any, owner: type | None = None) -> Self:
        """A method's tool, for one instance. The functions in its options may be methods too."""
        if instance is None or not signatures.is_unbound_method(self.function):
            return self
        bound = copy.copy(self)
        for name in ("function", "approval", "reconcile", "undo_after"):
            if callable(given := getattr(self, name)) and signatures.is_unbound_method(given):
                setattr(bound, name, MethodType(given, instance))
        bound.undo = self.undo and self.undo.__get__(instance)
        return bound

    def is_same_as(self, other: "Tool | None") -> bool:
        """Compare tools. Each access to a method creates a new `Tool`, so identity is
        not enough."""
        if other is self or not (inspect.ismethod(self.function) and isinstance(other, Tool)):
            return other is self
        has_same_undo = self.undo.is_same_as(other.undo) if self.undo else not other.undo
        return has_same_undo and vars(other) | {"undo": None} == vars(self) | {"undo": None}

    def undos(self) -> Iterator["Tool"]:
        """Its undo, that tool's undo, and so on."""
        if self.undo:
            yield self.undo
            yield from self.undo.undos()

    @property
    def argument_marks(self) -> dict[str, Any] | None:
        """The schema of its parameters, if any of them is `Sensitive`."""
        return self.parameters.marks if self.parameters.has_marks else None

    @property
    def mentions_state(self) -> bool:
        return signatures.mentions(self.function, "state")

    @property
    def is_repeatable(self) -> bool:
        return self.effect == "read"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Outside a hosted graph this is the plain function, with no ledger and no approval."""
        if not (through_ledger := hosted.get()):
            return self.function(*args, **kwargs)
        arguments = self.__signature__.bind(*args, **kwargs).arguments
        if signatures.is_async(self.function):
            awaitable = asyncio.to_thread(through_ledger, self, arguments)
            handed_out.get([]).append((self.name, awaitable))
            return awaitable
        return through_ledger(self, arguments)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def bind(
        self, function: Callable[..., Any], values: dict[str, Any], context: ToolContext
    ) -> dict[str, Any]:
        """The arguments that `function` names: it is the tool, or one of its options."""
        named = signatures.named_parameters(function)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in named.values())
        bound = {name: value for name, value in values.items() if takes_all or name in named}
        return bound | {name: context for name in named if name == self.context_name}


class SchemaTool(Tool):
    """A tool that a JSON Schema describes, rather than a function's signature."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any] = dict,
        *,
        schema: dict[str, Any] | None = None,
        description: str = "",
        **options: Any,
    ) -> None:
        super().__init__(function, name=name, **options)
        self.parameters, self.description = SchemaParameters(schema or {}), description

    def _describe(self, function: Callable[..., Any]) -> None:
        """There is no signature to read."""
        self.context_name = "ctx"

    def renamed(self, name: str) -> Self:
        other = copy.copy(self)
        other.name = names.for_tool(name)
        return other

    def bind(
        self, function: Callable[..., Any], values: dict[str, Any], context: ToolContext
    ) -> dict[str, Any]:
        return values if function is self.function else super().bind(function, values, context)


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    effect: EffectKind = "once",
    approval: ApprovalPolicy = None,
    reconcile: Callable[..., Any] | None = None,
    cache: timedelta | None = None,
    timeout: timedelta | None = None,
    retry: Retry | None = None,
    isolated: bool = False,
    undo: Callable[..., Any] | None = None,
    undo_after: UndoAfter = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a tool of a typed callable, sync or async. Its docstring describes it to the model.

    It returns text, JSON data, bytes or `File`s. A generator is run to its end. A parameter named
    `ctx` gets the `ToolContext`. The functions that you give for `approval`, `reconcile`, `undo`
    and `undo_after` get the arguments that they name, and `ctx` if they name it.

    Args:
        name: In place of the function's.
        effect: `"read"`, `"idempotent"`, `"transactional"` or `"once"`: whether it may run again.
        approval: `True`, an `Approval`, or a policy that returns one of those or `None`.
        reconcile: Finds out what became of a call whose outcome is unknown.
        cache: For how long a `read` tool's result serves the same user, agent, arguments, context
            and state. Any action clears that user's cache.
        timeout: The run stops waiting after this long.
        retry: A `Retry`.
        isolated: Gives each attempt a process of its own, for native code or heavy computing.
        undo: The tool that reverses this one. It can also name `result`.
        undo_after: When the undo falls due: a `timedelta`, or a function that gives one or `None`.
    """
    if isinstance(function, str):
        raise TypeError(f"tool takes a function first. Use `tool(name={function!r})`.")
    return Tool(function, **options) if function else lambda function: Tool(function, **options)
