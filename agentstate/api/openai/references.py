"""The item behind an `item_reference`, which some clients send in place of an earlier output."""

import re
from uuid import UUID

from django.http import Http404

from agentstate.accounts.models import Member
from agentstate.api.openai import shapes
from agentstate.conversations import access, history
from agentstate.conversations.models import Branch
from agentstate.core.exact import Json
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.frontends import pauses

_AT_POSITION = re.compile(r"(?:msg|mcp)_([0-9a-f]{12})([0-7][0-9a-f]{7})")
_OF_PAUSE = re.compile(r"(msg|mcpr)_([0-9a-f]{32})")


def item(name: str, member: Member) -> Json:
    found = None
    if place := _AT_POSITION.fullmatch(name):
        found = _at(int(place[1], 16), int(place[2], 16), member)
    elif (pause := _OF_PAUSE.fullmatch(name)) and (mark := pauses.mark_of(UUID(pause[2]), member)):
        found = shapes.message(name, "assistant", mark if pause[1] == "msg" else "")
    if not found:
        raise Http404(f"No item with the id '{name}' was found.")
    return found


def _at(branch_id: int, position: int, member: Member) -> Json | None:
    if not (branch := Branch.objects.filter(pk=branch_id).first()):
        return None
    access.open_for(member, branch.conversation)
    visibility = agent_access.visibility(member, branch.conversation_id)
    if branch.caller_id and not visibility.calls:
        return None
    items = shapes.items(visibility.of_checkpoints(history.exchanges(branch, position, position)))
    return next((item for checkpoint, item in items if checkpoint.position == position), None)
