"""Declaring tools."""

import inspect
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, get_args, get_type_hints, overload

from accounts import scope
from approvals.policy import Approval
from runtime.parameters import Parameters

if TYPE_CHECKING:
    from accounts.models import Member

Effect = Literal["read", "idempotent", "transactional", "once"]
ApprovalPolicy = bool | Approval | Callable[..., Approval | bool | None] | None


class DidNotHappen(Exception):
    """Raised by a tool or its `reconcile` function when it is sure that nothing took effect."""


@dataclass(frozen=True)
class ToolContext:
    """What a tool knows of the call that it serves."""

    user: str
    conversation_id: str
    run_id: str
    idempotency_key: str  # The same on every attempt at this call, and on no other call.
    attempt: int
    state: dict[str, Any]  # Changes are saved with the result, if the tool succeeds.
    _member: "Member" = field(repr=False)
    _read: Callable[[str], bytes] = field(repr=False)

    def read(self, artifact_id: str) -> bytes:
        """The whole of one of this conversation's files."""
        return self._read(artifact_id)

    def database(self) -> AbstractContextManager[None]:
        """A transaction on agentstate's database that sees what the user may see."""
        return scope.of_member(self._member)


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        effect: Effect = "once",
        approval: ApprovalPolicy = None,
        reconcile: Callable[..., Any] | None = None,
        cache: timedelta | None = None,
    ) -> None:
        self.function, self.effect = function, effect
        self.approval, self.reconcile, self.cache = approval, reconcile, cache
        self.name = name or function.__name__
        self.description = inspect.getdoc(function) or ""
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(f"The tool name {self.name!r} is not 1 to 64 letters, digits, - or _.")
        if effect not in get_args(Effect):
            raise ValueError(f"{self.name}: effect must be one of {', '.join(get_args(Effect))}.")
        if not (isinstance(approval, bool | Approval | None) or callable(approval)):
            raise TypeError(f"{self.name}: approval must be True, an Approval or a function.")
        if cache is not None and not (effect == "read" and isinstance(cache, timedelta)):
            raise ValueError(f"{self.name}: cache takes a timedelta, and needs effect='read'.")
        hints = get_type_hints(function, include_extras=True)
        named = inspect.signature(function).parameters
        self.context_name = next(
            (n for n in named if hints.get(n, ToolContext if n == "ctx" else None) is ToolContext),
            "ctx" if "ctx" not in named else "",
        )
        self.parameters = Parameters(
            self.name, [p for p in named.values() if p.name != self.context_name], hints
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the plain function, with no ledger and no approval: for its own unit tests."""
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def bind(
        self, function: Callable[..., Any], values: dict[str, Any], context: ToolContext
    ) -> dict[str, Any]:
        """The tool, its policy and its `reconcile` each get those arguments that they name."""
        named = inspect.signature(function).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in named.values())
        bound = {name: value for name, value in values.items() if takes_all or name in named}
        return bound | {name: context for name in named if name == self.context_name}


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    effect: Effect = "once",
    approval: ApprovalPolicy = None,
    reconcile: Callable[..., Any] | None = None,
    cache: timedelta | None = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a typed function, sync or async, into a tool. Its docstring describes it to the model.

    `effect` says what a crash in mid-call leads to; `approval` says who must agree first;
    `reconcile` finds out what became of a call whose outcome is unknown; `cache` says for how long
    a read tool's result may be used again. See docs/agents.md.
    """
    return Tool(function, **options) if function else lambda function: Tool(function, **options)
