"""Asks an agent's function or model for its next step. Nothing of the step is saved here."""

from dataclasses import dataclass, replace

from agentstate.conversations import states
from agentstate.conversations.messages import Message
from agentstate.runtime.calls import masking
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers import function, turns, typed_results
from agentstate.runtime.drivers.base import StepLease
from agentstate.runtime.errors import ModelUnusable, StepFailed

MAX_CALLS = 128  # In one message.
NO_MODEL = "No model is connected. Set AGENTSTATE_MODEL, or connect one in Settings, under Model."


@dataclass(frozen=True)
class Step:
    message: Message  # With masks for its sensitive values.
    state: states.State
    is_last: bool  # The run ends with it.


def next_step(agent: Agent, lease: StepLease) -> Step:
    turn = turns.LeasedTurn(agent, lease)
    if agent.step:
        message, is_final = function.ask(agent.step, turn, agent.output)
    elif agent.chosen_model:
        from agentstate.runtime.drivers import model  # Slow to import, and large.

        message, is_final = model.ask(agent, turn, lease), True
    else:
        raise ModelUnusable(NO_MODEL)
    if agent.output:
        message = typed_results.checked(message, agent.output, lease.run, is_final=is_final)
    if agent.missing_tools and not message.calls:
        message = replace(message, note=f"{message.note} {agent.missing_tools}".strip())
    if len(message.calls) > MAX_CALLS:
        raise StepFailed(f"The agent asked for more than {MAX_CALLS} tool calls in one message.")
    try:
        state = states.json_copy(turn.state)
    except states.UnstorableState as error:
        raise StepFailed(str(error)) from error
    message = masking.in_reply(message, agent, lease.run, lease.tip.masks)
    return Step(message, state, is_last=not message.calls and (is_final or message.is_output))
