"""Whether a run's sender still has the rights that the run needs, and who may control it."""

from agentstate.accounts.models import Member
from agentstate.conversations import access
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.models import Run, RunKind


def lost_right(run: Run) -> str | None:
    """If the sender has lost a right that the run needs, a phrase that says which."""
    if not (run.sender.is_active and access.can_take_part(run.sender, run.conversation)):
        return "can no longer take part in this conversation"
    if not may_use_its_agent(run.sender, run):
        return "can no longer use this agent"
    return None


def may_use_its_agent(member: Member, run: Run) -> bool:
    if run.parent_id and run.agent in agent_access.closed_to(member):
        return False
    return run.kind == RunKind.PROGRAM or agent_access.may_use(member, (run.root or run).agent)


def require_control(run: Run, member: Member) -> None:
    if not member.is_admin:
        access.require_part(run.conversation, member)
