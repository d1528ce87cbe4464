"""A conversation's current branch as a conversation of its own."""

from agentstate.accounts.models import Member
from agentstate.conversations import (
    access,
    artifacts,
    branches,
    history,
    library,
    states,
    thread_store,
)
from agentstate.conversations.messages import Attachment
from agentstate.conversations.models import Conversation, SensitiveValue, Thread
from agentstate.conversations.tips import Tip
from agentstate.core.refusals import Conflict
from agentstate.documents import quotes
from agentstate.runtime.control import editing


def copy(original: Conversation, *, by: Member) -> Conversation:
    """Copy a conversation. Messages keep their positions, so a graph's checkpoints still fit."""
    access.require_owner(original, by)
    with branches.taking_part(original, by) as original:
        editing.require_idle(original.branch)  # Or the copy would ask for the same action again.
        path = history.read(original.branch)
        guests = original.runs.exclude(sender=by), original.answers.exclude(sender=by)
        if any(guest.exists() for guest in guests) or any(
            checkpoint.message.author for checkpoint in path
        ):
            raise Conflict("Others have written in this conversation, so it cannot be copied.")
        kept = ["agent", "title", "private", "expires_at", "metadata", "context"]
        made = library.start(by, **{name: getattr(original, name) for name in kept})
        _copy_sensitive_values(original, made)
        _copy_files(original, made)
        tip = Tip.of(made.branch)
        for checkpoint in path:
            tip.state_version = checkpoint.state_version
            state = states.replay([{"snapshot": tip.state}, checkpoint.state_change])
            tip.append(checkpoint.message, state, imported=True, covers=checkpoint.covers)
        _copy_graph(original, made)
        quotes.copy(original, made)
        return made


def _copy_sensitive_values(original: Conversation, made: Conversation) -> None:
    values = list(original.sensitive_values.order_by("pk"))
    for value in values:
        value.pk, value.conversation = None, made
    SensitiveValue.objects.bulk_create(values)


def _copy_files(original: Conversation, made: Conversation) -> None:
    for artifact in original.artifacts.filter(added_by=made.owner_id):
        file = Attachment(**artifact.reference)
        artifacts.write(made, file.name, artifacts.read(original, file), made.owner_id, file.id)
        artifacts.register(made, [file], made.owner_id)


def _copy_graph(original: Conversation, made: Conversation) -> None:
    if source := Thread.objects.filter(conversation=original, name="").first():
        heads = list(thread_store.heads_on(source, original.branch))
        keys = [head.key for head in heads]
        writes = source.entries.filter(is_head=False, namespace="", key__in=keys).order_by("pk")
        for head in heads:
            head.branch_id = made.branch.pk
        target = Thread.objects.create(
            conversation=made, branch_id=made.branch.pk, **made.ownership
        )
        thread_store.copy_entries(source, [*heads, *writes], target)
