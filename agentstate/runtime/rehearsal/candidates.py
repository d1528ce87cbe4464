"""The agent that a rehearsal tries."""

from agentstate.accounts import model_connections
from agentstate.core.refusals import Conflict, Invalid
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers.choosing import NO_MODEL
from agentstate.runtime.models import Rehearsal
from agentstate.runtime.rehearsal.recordings import RecordedTurn


def check(candidate: Agent, organisation_id: int) -> None:
    refuse_graphs(candidate)
    lacking = [agent for agent in candidate.with_sub_agents() if agent.lacks_model]
    if lacking and (connection := model_connections.of(organisation_id)):
        model_connections.require_allowed_address(connection)
    elif not all(agent.has_stand_in for agent in lacking):
        raise Invalid(NO_MODEL, field="candidate")


def refuse_graphs(candidate: Agent) -> None:
    for agent in candidate.with_sub_agents():
        if agent.graph:
            called = "" if agent is candidate else f", which {candidate.name} calls,"
            raise Invalid(
                f"{agent.name}{called} is a hosted graph. Its own nodes could act, and nothing "
                "here can hold them back, so it cannot be rehearsed.",
                field="candidate",
            )


def of(rehearsal: Rehearsal) -> Agent:
    """The candidate of a rehearsal that was started on a page. Needs the organisation's scope."""
    admin = rehearsal.started_by
    assert admin
    admin.refresh_from_db()
    if not (admin.is_active and admin.is_admin):
        raise Conflict(f"{admin}, who started it, is no longer an admin.")
    if rehearsal.version:
        return registry.from_version(rehearsal.version, rehearsal.organisation)
    agent = registry.agents().get(rehearsal.agent)
    if not (agent and agent.version == rehearsal.agent_version):
        raise Conflict(
            f"Version {rehearsal.agent_version} of {rehearsal.agent} is no longer loaded."
        )
    check(agent, rehearsal.organisation_id)
    return agent


def for_turn(candidate: Agent, turn: RecordedTurn) -> Agent | None:
    """The agent to take a turn: the candidate or one of its sub-agents. None if it is another's."""
    if turn.branch.caller_id:
        called = [*candidate.with_sub_agents()][1:]
        return next((agent for agent in called if agent.name == turn.branch.name), None)
    is_its_chat = turn.branch.conversation.agent == candidate.name
    return None if is_its_chat and turn.run and turn.run.agent != candidate.name else candidate
