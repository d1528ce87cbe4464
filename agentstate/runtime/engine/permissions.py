"""Whether a run's sender still has the rights that the run needs, and who may control it."""

from agentstate.accounts.models import Member
from agentstate.conversations import access
from agentstate.core.refusals import NotAllowed
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.models import Run, RunKind


def lost_right(run: Run) -> str | None:
    """If the sender has lost a right that the run needs, a phrase that says which."""
    if run.undoes:  # An undo is the organisation's.
        return None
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
    if member.is_admin:
        return
    access.require_part(run.conversation, member)
    if run.undoes and run.undo_terms.asked_by != member.pk:
        raise NotAllowed("You did not ask for this undo, so only an admin can change it.")


def require_say(run: Run, member: Member, verb: str) -> None:
    """Only a run's sender, the chat's owner and admins may cut its work short."""
    require_control(run, member)
    if member.pk not in {run.sender_id, run.owner_id} and not member.is_admin:
        raise NotAllowed(f"Only {run.sender} and the chat's owner can {verb} this.")
