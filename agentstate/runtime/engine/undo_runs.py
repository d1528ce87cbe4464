"""An undo's run has one step: it makes the call, which then goes the way of any other."""

from agentstate.accounts import scope
from agentstate.conversations.masks import masks_in
from agentstate.conversations.messages import Call, Message, new_call_id
from agentstate.core import clock
from agentstate.runtime.calls import masking, undo_inputs
from agentstate.runtime.calls.undo_inputs import Inputs
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.engine import dispatch, readiness, runs
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.models import Origin, RunStatus, Undo

_CAUSES: dict[str, str] = {
    Undo.Cause.ASKED: "A person has asked for that.",
    Undo.Cause.FAILURE: "The run that did it has failed.",
    Undo.Cause.EXPIRY: "It was allowed only for a time.",
}


def go_on(lease: Lease, agent: Agent) -> None:
    run, name = lease.run, lease.run.undo_terms.tool
    if lease.tip.position and not lease.tip.asking:  # An admin has settled its call.
        with lease.fenced():
            runs.finish(run, RunStatus.COMPLETED)
        return
    if name not in agent.tools and not lease.tip.asking:
        readiness.report_missing_code(lease, f"{agent.name} no longer has the tool {name}.", name)
        return
    with scope.of_organisation(run.organisation_id):
        undo = Undo.objects.get(pk=run.undoes)
        inputs = undo_inputs.of(undo)
    with lease.fenced(is_news=False):
        inputs = inputs.moved_to(lease.tip.masks)
    run.origin = _origin(lease, agent, inputs)
    if lease.tip.asking:
        dispatch.work_through(lease, agent)
    else:
        dispatch.save_calls(lease, agent, _asking(lease, agent, undo, inputs), {})


def _origin(lease: Lease, agent: Agent, inputs: Inputs) -> Origin:
    state = lease.tip.masks.unmask(inputs.state)
    try:
        migrated = readiness.migrated(agent, state, inputs.state_version) if state else {}
    except LookupError as error:
        raise StepFailed(str(error)) from error
    return Origin(migrated, inputs.context)


def _asking(lease: Lease, agent: Agent, undo: Undo, inputs: Inputs) -> Message:
    tool = agent.tools[lease.run.undo_terms.tool]
    given = inputs.arguments_of(tool, agent.tools.get(undo.tool))
    still_masked = {name: value for name, value in given.items() if masks_in(value)}
    arguments = (
        masking.masked(given, tool.argument_marks, lease.run, lease.tip.masks) | still_masked
    )
    reason = f"This undoes {undo.tool} of {clock.in_words(undo.acted_at)}. {_CAUSES[undo.cause]}"
    return Message("assistant", reason, (Call(tool.name, arguments, new_call_id()),))
