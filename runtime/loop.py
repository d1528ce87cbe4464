"""The step loop. Whatever it has committed is enough for another worker to go on from."""

import logging
import random
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from django.db import InterfaceError, OperationalError

from runtime import calls, leases, ledger, registry, runs, turns
from runtime.agents import Agent
from runtime.leases import Lease, LeaseLost
from runtime.models import RunStatus
from runtime.turns import StepFailed, TryLater

logger = logging.getLogger(__name__)

MAX_MODEL_TRIES = 8


def advance(run_id: UUID) -> None:
    try:
        with leases.claimed(run_id) as lease, suppress(LeaseLost):
            if lease:
                _work(lease)
    except (OperationalError, InterfaceError) as error:
        logger.warning("Run %s will go on when the database is back: %s", run_id, error)


def _work(lease: Lease) -> None:
    agent = registry.agents().get(lease.run.agent)
    try:
        while not lease.is_released:
            if agent is None:
                with lease.fenced():
                    runs.ask_for_attention(
                        lease.run, f"No agent called {lease.run.agent} is loaded."
                    )
            elif lease.tip.asking:
                calls.work_through(lease, agent)
            else:
                _step(lease, agent)
    except TryLater as problem:
        _back_off(lease, problem)
    except StepFailed as problem:
        _fail(lease, str(problem))
    except (LeaseLost, OperationalError, InterfaceError):
        raise
    except Exception:
        logger.exception("Run %s failed.", lease.run.pk)
        _fail(lease, "Something went wrong in agentstate. The server's log has the details.")


def _step(lease: Lease, agent: Agent) -> None:
    if lease.run.steps >= agent.max_steps:
        raise StepFailed(
            f"The agent reached its limit of {agent.max_steps} steps without an answer."
        )
    answer = turns.take(lease, agent)
    if not (answer.final or answer.message.calls):
        lease.append_step(answer.message, answer.state, agent.version)
        return
    with lease.fenced():
        checkpoint_id = lease.append_step(answer.message, answer.state, agent.version)
        if answer.final:
            runs.finish(lease.run, RunStatus.COMPLETED)
        else:
            ledger.enter(lease.run, agent, lease.tip, checkpoint_id)


def _back_off(lease: Lease, problem: TryLater) -> None:
    run = lease.run
    run.failures += 1
    if run.failures >= MAX_MODEL_TRIES:
        _fail(lease, f"{problem} Gave up after {MAX_MODEL_TRIES} tries.")
        return
    backoff = timedelta(seconds=2 ** (run.failures - 1) * random.uniform(0.5, 1))
    with lease.fenced():
        run.save(update_fields=["failures"])
        runs.wait(run, f"{problem} Trying again.", delay=max(backoff, problem.after or backoff))


def _fail(lease: Lease, sentence: str) -> None:
    with lease.fenced():
        lease.run.epoch = lease.epoch  # A release that was rolled back may have counted it up.
        runs.finish(lease.run, RunStatus.FAILED, sentence)
