"""Masks a value in earlier messages, when a tool marks it as sensitive after it was said.

Besides erasure, only this changes a checkpoint. Once unmasked, each still says the same.
"""

from collections.abc import Sequence

import pgtrigger

from agentstate.conversations import feedback, history, library, search, thread_store
from agentstate.conversations.changes import record_change
from agentstate.conversations.masks import Masks
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.conversations.signals import values_masked

# Messages of the branch, and of each branch that called it. The search index finds any others.
LOOK_BACK = 200


def apply(
    conversation: Conversation, branch: Branch, masks: Masks, new: Sequence[object]
) -> list[Checkpoint]:
    """Returns the checkpoints that it changed. The caller holds the conversation's lock."""
    changed, title = [], masks.mask(conversation.title)
    for candidate in _candidates(conversation, branch, new):
        message, change = masks.mask_message(candidate.message), masks.mask(candidate.state_change)
        if (message, change) == (candidate.message, candidate.state_change):
            continue
        # A title that was cut from these words may end in the middle of the value.
        if conversation.title == library.title_from(candidate.message.content or ""):
            title = library.title_from(message.content or "")
        thread_store.restore_text(conversation, candidate)
        candidate.message, candidate.payload, candidate.state_change = (
            message,
            message.stored(),
            change,
        )
        with pgtrigger.ignore("conversations.Checkpoint:immutable"):
            candidate.save(update_fields=["payload", "state_change"])
        search.index_again(conversation, candidate)
        changed.append(candidate)
    if title != conversation.title:
        Conversation.objects.filter(pk=conversation.pk).update(**library.titled(title))
    feedback.mask_comments(conversation, masks)
    if changed:
        facts = {"checkpoints": [checkpoint.pk for checkpoint in changed]}
        record_change("conversation.values_masked", conversation, None, facts=facts)
    values_masked.send(Conversation, conversation=conversation, checkpoints=changed, masks=masks)
    return changed


def _candidates(
    conversation: Conversation, branch: Branch, new: Sequence[object]
) -> list[Checkpoint]:
    latest = _before(branch)
    if len(latest) < LOOK_BACK and conversation.branches.count() == 1:
        return latest
    holding = {pk for value in new for pk in search.holding(conversation.pk, str(value))}
    return [
        *Checkpoint.objects.filter(pk__in=holding - {checkpoint.pk for checkpoint in latest}),
        *latest,
    ]


def _before(branch: Branch) -> list[Checkpoint]:
    found = history.read(branch, max(1, history.length(branch) - LOOK_BACK + 1))
    return [*found, *(_before(branch.caller) if branch.caller else [])]
