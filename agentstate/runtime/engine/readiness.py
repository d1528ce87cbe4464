"""Whether this worker may go on with a run that it has claimed, across deploys and crashes."""

import logging
import random
from datetime import timedelta

from agentstate.conversations import states
from agentstate.conversations.messages import Message
from agentstate.core import clock
from agentstate.core.errors import describe
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.engine import isolation, runs
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.models import Phase, Run, RunKind, RunStatus
from agentstate.runtime.reporting import presence

logger = logging.getLogger(__name__)

# How many of a run's workers may die in a row, with no checkpoint or progress in between.
MAX_CRASHES = 6
# After one crash the run gets a child process, so later crashes are unlikely to be its fault.
MAX_CRASHES_ISOLATED = 30
ELSEWHERE = timedelta(seconds=2)


def most_crashes() -> int:
    return MAX_CRASHES_ISOLATED if isolation.is_enabled() or isolation.is_child() else MAX_CRASHES


def prepare(lease: Lease, agent: Agent | None) -> None:
    """Migrate the run's state if need be. If the run cannot go on here, release it and say why."""
    run = lease.run
    if run.paused:
        return
    if lost := lease.lost_right:
        with lease.fenced():
            runs.finish(run, RunStatus.CANCELLED, f"Stopped: its sender {lost}.")
    elif run.crashes >= most_crashes():
        why = f"Set aside: its worker died {run.crashes} times in a row while on it."
        with lease.fenced():
            runs.ask_for_attention(run, why)
    elif lease.follows_crash and run.crashes > 2:
        # Spread out, in case it is the load that kills them.
        delay = timedelta(seconds=random.uniform(0, min(2**run.crashes, 30)))
        with lease.fenced():
            runs.back_off(run, "Its worker died again.", delay)
    elif agent:
        _migrate(lease, agent)
    elif run.kind != RunKind.PROGRAM:
        report_missing_code(lease, f"No agent called {run.agent} is loaded.")


def report_missing_code(lease: Lease, sentence: str, tool: str | None = None) -> None:
    """Leave the run to a worker that has its code, as in mid-deploy, or else to an admin."""
    is_elsewhere = presence.someone_has(lease.run.agent, tool)
    with lease.fenced():
        if is_elsewhere:
            _leave_to_another_worker(lease.run, "Waiting for a worker with the right code.")
        else:
            runs.ask_for_attention(lease.run, sentence)


def _leave_to_another_worker(run: Run, why: str) -> None:
    runs.wait(run, Phase.AWAITING_DEPLOY, why, until=clock.now() + ELSEWHERE)


def _migrate(lease: Lease, agent: Agent) -> None:
    tip, run = lease.tip, lease.run
    if tip.state_version > agent.state_version:
        why = f"Waiting for a worker that has version {tip.state_version} of the agent's state."
        with lease.fenced():
            _leave_to_another_worker(run, why)
    elif not tip.state:
        tip.state_version = agent.state_version
    elif tip.state_version < agent.state_version:
        try:
            state = migrated(agent, tip.state, tip.state_version)
        except LookupError as error:
            with lease.fenced():
                runs.ask_for_attention(run, str(error))
            return
        tip.upgrade(state, agent.state_version)
        if not tip.asking:  # Otherwise the next checkpoint is a call's result, which carries it.
            with lease.fenced():
                note = Message("state", f"The state was migrated to version {agent.state_version}")
                tip.append(note, run_id=run.pk, agent_version=agent.version)


def migrated(agent: Agent, state: states.State, saved: int) -> states.State:
    for version in range(saved, agent.state_version):
        if version not in agent.migrations:
            raise LookupError(f"{agent.name} has no migration from version {version} of its state.")
        try:
            state = agent.migrations[version](states.json_copy(state))
            if not isinstance(state, dict):
                raise TypeError("it must return the new state")
            state = states.json_copy(state)
        except Exception as error:
            logger.exception("A migration of %s failed.", agent.name)
            cause = describe(error)[:500]
            raise LookupError(f"The migration from version {version} failed ({cause}).") from error
    return state
