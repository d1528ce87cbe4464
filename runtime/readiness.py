"""Whether this worker may go on with a run that it has claimed, across deploys and crashes."""

import logging
import random
from datetime import timedelta

from conversations import state as states
from conversations.messages import Message
from runtime import presence, runs
from runtime.agents import Agent
from runtime.leases import Lease

logger = logging.getLogger(__name__)

MAX_CRASHES = 6  # In a row, with no checkpoint or progress between them.
ELSEWHERE = timedelta(seconds=2)


def prepare(lease: Lease, agent: Agent | None) -> None:
    """Releases the lease, with the reason, if it may not."""
    run = lease.run
    if run.paused:
        return
    if run.crashes >= MAX_CRASHES:
        why = f"Set aside: its worker died {MAX_CRASHES} times in a row while on it."
        with lease.fenced():
            runs.ask_for_attention(run, why)
    elif lease.follows_crash and run.crashes > 2:
        # Each crash counts against every run on that worker. Spread out, only the culprit goes on.
        delay = timedelta(seconds=random.uniform(0, 2**run.crashes))
        with lease.fenced():
            runs.wait(run, "Its worker died again. Trying again.", delay=delay)
    elif agent:
        _migrate(lease, agent)
    elif not run.declaration:
        lacks(lease, f"No agent called {run.agent} is loaded.")


def lacks(lease: Lease, sentence: str, tool: str | None = None) -> None:
    """In mid-deploy, another worker may have what this one has not."""
    is_elsewhere = presence.someone_has(lease.run.agent, tool)
    with lease.fenced():
        if is_elsewhere:
            runs.wait(lease.run, "Waiting for a worker with the right code.", delay=ELSEWHERE)
        else:
            runs.ask_for_attention(lease.run, sentence)


def _migrate(lease: Lease, agent: Agent) -> None:
    tip, run = lease.tip, lease.run
    if tip.state_version > agent.state_version:
        why = f"Waiting for a worker that has version {tip.state_version} of the agent's state."
        with lease.fenced():
            runs.wait(run, why, delay=ELSEWHERE)
    elif not tip.state:
        tip.state_version = agent.state_version
    elif tip.state_version < agent.state_version:
        try:
            state = _migrated(agent, tip.state, tip.state_version)
        except LookupError as error:
            with lease.fenced():
                runs.ask_for_attention(run, str(error))
            return
        tip.upgrade(state, agent.state_version)
        if not tip.asking:  # Otherwise the next checkpoint is a call's result, which carries it.
            with lease.fenced():
                migrated = Message(
                    "state", f"The state was migrated to version {agent.state_version}"
                )
                tip.append(migrated, run_id=run.pk, agent_version=agent.version)


def _migrated(agent: Agent, state: states.State, saved: int) -> states.State:
    for version in range(saved, agent.state_version):
        if version not in agent.migrations:
            raise LookupError(f"{agent.name} has no migration from version {version} of its state.")
        try:
            state = agent.migrations[version](states.settled(state))
            if not isinstance(state, dict):
                raise TypeError("it must return the new state")
            state = states.settled(state)
        except Exception as error:
            logger.exception("A migration of %s failed.", agent.name)
            cause = f"{type(error).__name__}: {error}"[:500]
            raise LookupError(f"The migration from version {version} failed ({cause}).") from error
    return state
