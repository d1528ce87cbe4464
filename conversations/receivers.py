from typing import Any

from django.dispatch import receiver

from agentstate.accounts.models import Group, Member
from agentstate.accounts.signals import group_ending
from agentstate.conversations import access


@receiver(group_ending)
def end_shares(group: Group, by: Member, **kwargs: Any) -> None:
    for conversation in access.shared_with(group).order_by("pk"):
        access.set_share(conversation, group, None, by=by)
