"""Turns the reply with which an agent means to end into its typed result, or into another try."""

from dataclasses import replace
from typing import Any

from agentstate.accounts import scope
from agentstate.conversations.messages import Call, Message, new_call_id
from agentstate.core import exact
from agentstate.core.refusals import Invalid
from agentstate.runtime.definitions import outputs
from agentstate.runtime.definitions.outputs import Output
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.models import Run

MAX_TRIES = 5


def checked(reply: Message, output: Output, run: Run, *, is_final: bool) -> Message:
    """Check a final reply against the output type.

    A valid value becomes a message that `is_output`. An invalid one is made a call, whose result
    tells the agent what is wrong, as for any call with invalid arguments.
    """
    is_call = [call.tool for call in reply.calls] == [outputs.TOOL]
    if output.is_text or not (is_call or (is_final and not reply.calls)):
        return reply
    arguments = reply.calls[0].data if is_call else output.arguments_in(reply.content or "")
    try:
        value = output.value(arguments)
    except Invalid as problem:
        _require_tries_left(run, problem)
        return reply if is_call else _as_call(reply, arguments)
    # The layout of its parts fits it no longer.
    provider = reply.provider and reply.provider | {"parts": []}
    note = f"{reply.note} {(is_call and reply.content) or ''}".strip()
    return replace(as_message(value), reasoning=reply.reasoning, provider=provider, note=note)


def as_message(value: Any) -> Message:
    return Message("assistant", exact.dumps(value), is_output=True)


def value_of(reply: Message, output: Output | None) -> Any:
    """What the run that ends with this reply has for its `output`."""
    return reply.data if reply.is_output else reply.content if output else None


def _require_tries_left(run: Run, problem: Invalid) -> None:
    with scope.of_organisation(run.organisation_id):
        tries = run.calls.filter(tool=outputs.TOOL).count() + 1
    if tries >= MAX_TRIES:
        raise StepFailed(f"The agent gave no valid result in {MAX_TRIES} tries. {problem}"[:1000])


def _as_call(reply: Message, arguments: Any) -> Message:
    call = Call(outputs.TOOL, exact.dumps(arguments if isinstance(arguments, dict) else {}))
    parts = (reply.provider or {}).get("parts")
    layout = {"parts": [*parts, {"kind": "call"}]} if parts else {}
    provider = reply.provider and reply.provider | layout
    return replace(reply, calls=(replace(call, id=new_call_id()),), provider=provider)
