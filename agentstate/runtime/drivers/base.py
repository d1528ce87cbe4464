"""What the engine gives a driver."""

import threading
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any, Protocol

from agentstate.conversations.history import Tip
from agentstate.runtime.llm.spending import Payer
from agentstate.runtime.models import Run, RunStatus
from agentstate.runtime.reporting.live import Draft


class StepLease(Protocol):
    """What a function's or a model's step needs. A rehearsal has one that saves nothing."""

    run: Run
    tip: Tip
    lost: threading.Event

    @property
    def payer(self) -> Payer: ...
    @property
    def worked(self) -> timedelta: ...
    def fenced(self) -> AbstractContextManager[None]: ...
    def new_draft(self) -> Draft: ...
    def count_tokens(self, tokens: tuple[int, int]) -> None: ...


class Lease(StepLease, Protocol):
    """The part of `engine.leases.Lease` that a graph may use."""

    @property
    def is_released(self) -> bool: ...
    @property
    def must_release(self) -> bool: ...
    def write(self, function: str, *values: Any, is_news: bool = True) -> tuple[Any, ...]: ...
    def wait(self) -> None: ...
    def finish(self, status: RunStatus, detail: str = "", output: Any = None) -> None: ...
