"""Saves an agent's reply as a step of its run."""

from agentstate.conversations.messages import Message
from agentstate.conversations.states import State
from agentstate.runtime.context import passages
from agentstate.runtime.engine.leases import Lease


def append(lease: Lease, message: Message, state: State, agent_version: str) -> int:
    """Returns the new checkpoint's id. It is one statement, so it needs no transaction."""
    run, (read, written) = lease.run, message.tokens
    message = passages.with_citations(message, run, lease.tip.position)
    checkpoint = lease.tip.next(message, state, agent_version=agent_version)
    (checkpoint_id,) = lease.write("append_step", checkpoint, read, written)
    lease.tip.advance(message, state)
    passages.count_citations(message, run, lease.tip.position)
    run.steps, run.failures, run.crashes = run.steps + 1, 0, 0
    run.input_tokens, run.output_tokens = run.input_tokens + read, run.output_tokens + written
    return int(checkpoint_id)
