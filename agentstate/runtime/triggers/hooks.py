"""Inbound hooks: a message signed as Standard Webhooks starts a run or delivers an event."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

import standardwebhooks

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import webhooks
from agentstate.conversations import access
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Conversation
from agentstate.core import encryption, exact
from agentstate.core.refusals import Conflict, Invalid, Refused
from agentstate.runtime.engine import waiting
from agentstate.runtime.models import Delivery, Hook
from agentstate.runtime.triggers import ownership

MAX_SIZE = 1_000_000  # Bytes.


class BadSignature(Refused):
    pass


def create(
    *,
    agent: str,
    by: Member,
    content: str = "",
    event: str = "",
    conversation: Conversation | None = None,
) -> tuple[Hook, str]:
    """Create a hook. Returns it with its secret, which is never shown again."""
    if event:
        waiting.check_name(event, field="event")
    if conversation:
        access.require_part(conversation, by)
        if not event:
            raise Invalid("Name the event that the conversation is to get.", field="event")
        if conversation.agent != agent:
            raise Invalid(f"That conversation is not one with {agent}.", field="conversation")
    with scope.of_member(by):
        ownership.check_new(Hook, by, agent, content)
        hook = Hook.objects.create(
            organisation_id=by.organisation_id,
            owner=by,
            agent=agent,
            content=content,
            event=event,
            conversation=conversation,
            secret=encryption.encrypt(secret := webhooks.new_secret()),
        )
        ownership.record_change(hook, "created", by)
    return hook, secret


def replace_secret(hook: Hook, *, by: Member) -> str:
    ownership.require_owner(hook, by)
    with scope.of_member(by):
        secret = webhooks.new_secret()
        Hook.objects.filter(pk=hook.pk).update(secret=encryption.encrypt(secret))
        ownership.record_change(hook, "secret_replaced", by)
    return secret


def find(hook_id: UUID) -> Hook | None:
    """Find a hook in any organisation, because its URL has only the hook's id."""
    with scope.everywhere():
        return Hook.objects.select_related("organisation", "owner").filter(pk=hook_id).first()


def verify(hook: Hook, body: bytes, headers: Mapping[str, str]) -> None:
    signer = standardwebhooks.Webhook(encryption.decrypt(hook.secret))
    try:
        signer.verify(body, dict(headers), json_parse=False)
    except standardwebhooks.WebhookVerificationError as error:
        raise BadSignature(f"{error}. Sign it as Standard Webhooks, within 5 minutes.") from error


def receive(hook: Hook, message_id: str, body: bytes) -> tuple[Delivery, bool]:
    """Take a verified message. Returns its delivery, and whether that is new."""
    if len(message_id) > 255 or not message_id.isprintable():
        raise Invalid("A webhook-id is up to 255 printable characters.")
    with scope.of_organisation(hook.organisation_id):
        # Of two copies at once, the second waits here, and then finds the first.
        if not Hook.objects.select_for_update(no_key=True).filter(pk=hook.pk).first():
            raise Conflict("This hook has been deleted.")
        if earlier := hook.deliveries.filter(message_id=message_id).first():
            return earlier, False
        delivery, text = Delivery(hook=hook, message_id=message_id), _text_of(body)
        if hook.event:
            delivery.conversation = _deliver_event(hook, exact.parsed(text))
        else:
            message = Message("user", text, note=hook.content, is_payload=True)
            title = f"From a hook · {hook.content.strip()[:60] or hook.agent}"
            # Private, so that nothing from outside can read the owner's memory, or plant one.
            delivery.run = ownership.start_run(hook, message, title=title, private=True)
            delivery.conversation = delivery.run.conversation
        delivery.save()
        about = {"run_id": delivery.run_id, "conversation_id": delivery.conversation_id}
        ownership.record_change(hook, "delivered", None, **about)
    return delivery, True


def _text_of(body: bytes) -> str:
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid("The payload has to be JSON, or other text in UTF-8.") from error


def _deliver_event(hook: Hook, payload: Any) -> Conversation:
    ownership.require_access(hook)
    conversation = hook.conversation or _named_in(payload, hook)
    waiting.deliver(conversation, hook.event, payload, by=hook.owner)
    return conversation


def _named_in(payload: Any, hook: Hook) -> Conversation:
    theirs = hook.owner.conversations.filter(agent=hook.agent)
    with suppress(TypeError, KeyError, ValueError, Conversation.DoesNotExist):
        named = payload if "conversation" in payload else payload["data"]
        return theirs.get(pk=UUID(str(named["conversation"])))
    raise Invalid(
        f"Put the id of one of the owner's chats with {hook.agent} in `conversation`, or in "
        "`data.conversation`."
    )
