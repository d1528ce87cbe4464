"""What an agent's code can know of the member who sent the message. It is read when asked for."""

from agentstate.accounts import members, scope
from agentstate.accounts.models import Member
from agentstate.runtime.concurrency.offloop import off_loop


@off_loop
def groups_of(sender: Member) -> list[str]:
    with scope.of_organisation(sender.organisation_id, atomic=False):
        return members.group_titles(sender)


@off_loop
def manager_of(sender: Member) -> str | None:
    with scope.of_organisation(sender.organisation_id, atomic=False):
        return members.manager_name(sender)
