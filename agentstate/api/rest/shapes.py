"""How the parts of a conversation look in answers."""

from typing import Any

from rest_framework import serializers

from agentstate.api.rest.memories import RecalledSerializer
from agentstate.api.wire import Document, Text
from agentstate.conversations import history
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.http import sources
from agentstate.runtime.context import effects
from agentstate.runtime.control import inspection
from agentstate.runtime.llm.compaction import shown_text


class ConversationSerializer(serializers.ModelSerializer):
    branch = serializers.IntegerField(source="branch.number", help_text="The current branch.")
    owner = serializers.CharField(source="owner.username")
    cold = serializers.SerializerMethodField()

    class Meta:
        model = Conversation
        fields = [
            *["id", "agent", "title", "owner", "branch", "private", "pinned", "archived", "cold"],
            *["created_at", "updated_at", "expires_at", "handed_over"],
        ]

    def get_cold(self, conversation: Conversation) -> bool:
        return bool(conversation.cold_file)


class AttachmentSerializer(serializers.Serializer):
    id = serializers.CharField()
    name = Text()
    media_type = serializers.CharField()
    size = serializers.IntegerField()
    sha256 = serializers.CharField()


class PassageSerializer(serializers.Serializer):
    document = Text(help_text="Its file's name.")
    version = serializers.IntegerField()
    passage = serializers.IntegerField(help_text="Its place in that version, from 1.")
    heading = Text()
    page = serializers.IntegerField(allow_null=True)
    text = Text()
    not_read = Text(help_text="What of the document is in no passage, such as a picture.")


class CitedSourceSerializer(PassageSerializer):
    number = serializers.IntegerField(help_text="The reply cites it as [number].")
    url = serializers.URLField()


class MessageSerializer(serializers.Serializer):
    """In OpenAI's chat format, with the checkpoint beside it."""

    checkpoint = serializers.IntegerField()
    role = serializers.CharField()
    content = Text(allow_null=True)
    tool_calls = serializers.ListField(child=Document(), required=False)
    tool_call_id = Text(required=False)
    name = Text(required=False)
    outcome = Text(required=False)
    reasoning = Text(required=False)
    note = Text(required=False, help_text="Such as that a reply was cut off, or lacked some tools.")
    artifacts = AttachmentSerializer(many=True, required=False)
    sources = CitedSourceSerializer(many=True, required=False)
    imported = serializers.BooleanField(required=False)
    is_output = serializers.BooleanField(required=False, help_text="The run's `output`, as JSON.")
    created_at = serializers.DateTimeField()

    def to_representation(self, checkpoint: Checkpoint) -> dict[str, Any]:
        message = checkpoint.message
        extras = {
            "outcome": message.outcome,
            "reasoning": message.reasoning,
            "note": message.note,
            "artifacts": message.attachments
            and AttachmentSerializer(message.attachments, many=True).data,
            "sources": sources.of(checkpoint),
            "imported": checkpoint.imported,
            "is_output": message.is_output,
        }
        return (
            {"checkpoint": checkpoint.pk, "created_at": checkpoint.created_at}
            | _in_chat_format(message)
            | {name: value for name, value in extras.items() if value}
        )


class CheckpointSerializer(MessageSerializer):
    position = serializers.IntegerField()
    branch = serializers.IntegerField()
    state = Document()
    changes = serializers.ListField(child=Document())
    sent = Document(allow_null=True, help_text="What the model was sent, if one wrote this step.")
    recalled = RecalledSerializer(many=True, help_text="What it was given of your memory.")

    def to_representation(self, checkpoint: Checkpoint) -> dict[str, Any]:
        found = inspection.inspect(checkpoint)
        sent = [
            _in_chat_format(message) | {"content": shown_text(message)} for message in found.sent
        ]
        return super().to_representation(checkpoint) | {
            "position": checkpoint.position,
            "branch": checkpoint.branch.number,
            "state": found.state,
            "recalled": RecalledSerializer(self.context["recalled"], many=True).data,
            "changes": changes(found.changes),
            "sent": found.prompt and found.prompt | {"messages": sent},
        }


class EffectSerializer(serializers.Serializer):
    call = serializers.UUIDField(source="call_id")
    tool = Text()
    arguments = Document()
    result = Text(allow_null=True)
    certain = serializers.BooleanField()
    at = serializers.DateTimeField()


class BranchSerializer(serializers.ModelSerializer):
    forked_from = serializers.IntegerField(source="parent.number", allow_null=True)

    class Meta:
        model = Branch
        fields = ["number", "name", "forked_from", "fork_position", "created_at"]


class BranchDetailSerializer(BranchSerializer):
    state = Document(read_only=True)
    effects = EffectSerializer(many=True, read_only=True, help_text="Done elsewhere, not undone.")

    class Meta(BranchSerializer.Meta):
        fields = [*BranchSerializer.Meta.fields, "state", "effects"]

    def to_representation(self, branch: Branch) -> dict[str, Any]:
        return super().to_representation(branch) | {
            "state": history.latest_state(branch),
            "effects": EffectSerializer(effects.unseen(branch), many=True).data,
        }


def changes(difference: list[tuple[str, Any, Any]]) -> list[dict[str, Any]]:
    return [{"key": key, "before": before, "after": after} for key, before, after in difference]


def _in_chat_format(message: Message) -> dict[str, Any]:
    shown: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.calls:
        shown["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.tool, "arguments": c.text}}
            for c in message.calls
        ]
    if message.role == "tool":
        shown["tool_call_id"] = message.call_id
    if name := message.tool or message.author:
        shown["name"] = name
    return shown
