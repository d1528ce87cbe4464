"""What the engine gives a driver, and the budgets that every driver keeps to."""

import threading
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any, Protocol

from agentstate.conversations.history import Tip
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.models import Run, RunStatus
from agentstate.runtime.reporting.live import Draft


class Lease(Protocol):
    """The part of `engine.leases.Lease` that a driver may use."""

    run: Run
    tip: Tip
    lost: threading.Event

    @property
    def is_released(self) -> bool: ...
    @property
    def must_release(self) -> bool: ...
    @property
    def worked(self) -> timedelta: ...
    def fenced(self) -> AbstractContextManager[None]: ...
    def write(self, function: str, *values: Any) -> tuple[Any, ...]: ...
    def new_draft(self) -> Draft: ...
    def count_tokens(self, tokens: tuple[int, int]) -> None: ...
    def wait(self) -> None: ...
    def finish(self, status: RunStatus, detail: str = "") -> None: ...


def check_budgets(lease: Lease, agent: Agent, *, with_steps: bool = True) -> None:
    if with_steps and lease.run.steps >= agent.max_steps:
        limit = f"{agent.max_steps} steps"
    elif agent.max_tokens and lease.run.tokens >= agent.max_tokens:
        limit = f"{agent.max_tokens:,} tokens"
    elif agent.max_time and lease.worked >= agent.max_time:
        limit = f"{agent.max_time.total_seconds():g} seconds of work"
    else:
        return
    raise StepFailed(f"The agent reached its limit of {limit} without an answer.")
