"""The one step of an undo's run: it makes the call, which then goes the way of any other."""

from agentstate.accounts import scope
from agentstate.conversations.masks import masks_in
from agentstate.conversations.messages import Call, Message, new_call_id
from agentstate.core import clock, database
from agentstate.runtime.calls import masking, undo_inputs
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.engine import dispatch, readiness, runs
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.models import RunStatus, Undo


def take_step(lease: Lease, agent: Agent) -> None:
    run, tip, name = lease.run, lease.tip, lease.run.undo_terms.tool
    if tip.position:  # An admin has settled its call.
        with lease.fenced():
            runs.finish(run, RunStatus.COMPLETED)
        return
    if not (tool := agent.tools.get(name)):
        readiness.report_missing_code(lease, f"{agent.name} no longer has the tool {name}.", name)
        return
    with scope.of_organisation(run.organisation_id):
        undo = Undo.objects.get(pk=run.undoes)
        inputs = undo_inputs.of(undo)
    with lease.fenced(is_news=False):
        inputs = inputs.moved_to(tip.masks, run.sender_id)
        database.update(run, own_context=inputs.context)
    try:
        state = tip.masks.unmask(inputs.state)
        state = readiness.migrated(agent, state, inputs.state_version) if state else {}
    except LookupError as error:
        raise StepFailed(str(error)) from error
    tip.state_version = agent.state_version
    given = inputs.arguments_of(tool, agent.tools.get(undo.tool))
    still_masked = {name: value for name, value in given.items() if masks_in(value)}
    arguments = masking.masked(given, tool.argument_marks, run, tip.masks) | still_masked
    reason = f"This undoes {undo.tool} of {clock.in_words(undo.acted_at)}. {_CAUSES[undo.cause]}"
    message = Message("assistant", reason, (Call(name, arguments, new_call_id()),))
    dispatch.save_calls(lease, agent, message, state)


_CAUSES: dict[str, str] = {
    Undo.Cause.ASKED: "A person has asked for that.",
    Undo.Cause.FAILURE: "The run that did it has failed.",
    Undo.Cause.EXPIRY: "It was allowed only for a time.",
}
