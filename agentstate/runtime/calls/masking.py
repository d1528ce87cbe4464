"""Masks the values that a tool's types mark as `Sensitive`. See conversations.masks."""

import copy
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

from django.db.models import Q

from agentstate.accounts import scope
from agentstate.conversations import changes, late_masking
from agentstate.conversations.masks import MASK, Masks
from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.core import exact
from agentstate.runtime.calls.late_masking import mask_records
from agentstate.runtime.definitions import sensitive
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.models import Run
from agentstate.runtime.reporting.live import Draft

Schema = dict[str, Any] | None


def masked(value: Any, marks: Schema, run: Run, masks: Masks) -> Any:
    """A JSON value with masks for what `marks` marks, and for what is known to be sensitive."""
    if not marks:
        return masks.mask(value)
    root: Any = [copy.deepcopy(masks.unmask(value))]
    places = [
        (holder, key)
        for *above, key in ((0, *path) for path in sensitive.marked_paths(root[0], marks))
        for holder in [reduce(getitem, above, root)]
        if not MASK.fullmatch(str(holder[key]))
    ]
    values = [holder[key] for holder, key in places]
    names = _learn(values, run, masks, run.sender_id) if places else []
    for (holder, key), name in zip(places, names, strict=True):
        holder[key] = name
    return masks.mask(root[0])


def masked_text(text: str, marks: Schema, run: Run, masks: Masks) -> str:
    """The same for text, which may be JSON."""
    if not marks:
        return masks.mask_text(text)
    if not isinstance(data := exact.parsed(text), dict | list):
        return str(masked(text, marks, run, masks))
    changed = masked(data, marks, run, masks)
    return text if changed == data else exact.dumps(changed)


def in_reply(reply: Message, agent: Agent, run: Run, masks: Masks) -> Message:
    """An agent's reply, with masks in its calls and in its typed result."""

    def in_call(call: Call) -> Call:
        if not ((tool := agent.find_tool(call.tool)) and tool.argument_marks):
            return call
        return replace(call, arguments=masked_text(call.text, tool.argument_marks, run, masks))

    output = agent.output
    if reply.calls:
        reply = replace(reply, calls=tuple(map(in_call, reply.calls)))
    elif output and output.result_marks and reply.content and (reply.is_output or output.is_text):
        value = masked(
            reply.data if reply.is_output else reply.content, output.result_marks, run, masks
        )
        reply = replace(reply, content=exact.dumps(value) if reply.is_output else value)
    return masks.mask_message(reply)


def draft_for(agent: Agent, masks: Masks, shown: Draft) -> Draft:
    """The draft to stream a reply to.

    Half a value cannot be masked, so a reply that may hold a sensitive value is not streamed.
    """
    return Draft() if masks or agent.can_write_sensitive else shown


def _learn(values: list[Any], run: Run, masks: Masks, sender_id: int | None) -> list[str]:
    with scope.of_organisation(run.organisation_id):
        conversation = changes.lock(run.conversation_id)
        names, is_news = masks.mask_all(values, sender_id)
        if is_news:
            earlier = late_masking.apply(conversation, run.branch, masks, values)
            mask_records(conversation, earlier, masks)
            for undo_run in _undos_of(conversation, earlier):
                _learn(values, undo_run, Masks.of(undo_run), None)
    return names


def _undos_of(conversation: Conversation, changed: list[Checkpoint]) -> list[Run]:
    """The runs that undo these messages' calls, and so quote them.

    One that a worker may hold is left out, since a worker locks the two chats in the other order.
    """
    if not changed:
        return []
    asked_in = Q(call__checkpoint_id__in=[checkpoint.pk for checkpoint in changed])
    answered_in = Q(call__position__in=[checkpoint.position for checkpoint in changed])
    undone = conversation.undos.filter(asked_in | answered_in).values("pk")
    return [*Run.objects.filter(undoes__in=undone, due_at=None)]
