"""What the routes for approvals take and give."""

from datetime import timedelta
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from agentstate.accounts.models import validate_name
from agentstate.api.wire import Document, Text
from agentstate.approvals import deciders, decisions, inbox, policy
from agentstate.approvals.evidence import passages, sources
from agentstate.approvals.evidence.texts import Origin
from agentstate.approvals.models import (
    MAX_COMMENT_LENGTH,
    Activity,
    ApprovalRequest,
    SpotCheck,
    Status,
)
from agentstate.approvals.policy import (
    MAX_DEADLINE,
    MAX_LEVEL,
    MAX_REVIEWERS,
    Approval,
    FromProgram,
)
from agentstate.core.refusals import Invalid
from agentstate.runtime.definitions import access as agent_access


def _comment(**options: Any) -> Text:
    return Text(max_length=MAX_COMMENT_LENGTH, **options)


def _name(**options: Any) -> serializers.CharField:
    return serializers.CharField(max_length=300, **options)


def _revision() -> serializers.IntegerField:
    return serializers.IntegerField(
        required=False, help_text="The revision that you saw. Needed once it has been edited."
    )


class ApprovalSerializer(serializers.ModelSerializer):
    arguments = Document()
    reason = Text()
    spot_check = serializers.ChoiceField(SpotCheck.values, allow_null=True)
    requester = serializers.CharField(source="requester.username")
    queue = serializers.CharField(source="queue.name", allow_null=True)
    by = serializers.SerializerMethodField(
        help_text="The members and groups who decide, if it names them."
    )
    with_admins = serializers.BooleanField(
        source="is_with_admins", help_text="Too few of those can decide it."
    )
    votes = serializers.SerializerMethodField()
    standing_approval = serializers.UUIDField(source="standing_id", allow_null=True)
    run = serializers.UUIDField(source="run_id", allow_null=True)
    call = serializers.UUIDField(source="call_id", allow_null=True)
    undo_after = serializers.SerializerMethodField(
        help_text="Seconds after the action at which `undo_tool` reverses it.",
    )

    class Meta:
        model = ApprovalRequest
        fields = [
            *["id", "status", "tool", "arguments", "reason", "revision", "requester", "agent"],
            *["queue", "level", "reviewers", "votes", "escalated", "conversation", "run", "call"],
            *["by", "with_admins", "standing_approval", "spot_check"],
            *["undo_tool", "undo_after", "undone_at", "undoes"],
            *["created_at", "due_at", "decided_at"],
        ]

    def get_by(self, request: ApprovalRequest) -> list[str] | None:
        named = deciders.named_in(request)
        return [] if named and self.context["member"].is_customer else named

    def get_undo_after(self, request: ApprovalRequest) -> float | None:
        return request.undo_after.total_seconds() if request.undo_after else None

    def get_votes(self, request: ApprovalRequest) -> int:
        return len(request.voters)

    def to_representation(self, request: ApprovalRequest) -> dict[str, Any]:
        shown, viewer = super().to_representation(request), self.context["member"]
        if not (request.spot_check and deciders.is_reviewing(request, viewer)):
            shown["spot_check"] = None
        if agent_access.shows_arguments(viewer, request):
            return shown | {"arguments": inbox.as_shown_to(viewer, request, request.arguments)}
        if "history" in shown:  # An edit's details, and a schema, may quote the arguments.
            shown |= {
                "schema": None,
                "history": [event | {"details": None} for event in shown["history"]],
            }
        return shown | {"arguments": {}, "reason": ""}


class ActivitySerializer(serializers.ModelSerializer):
    actor = serializers.CharField(source="actor.username", allow_null=True)
    on_behalf_of = serializers.CharField(source="on_behalf_of.username", allow_null=True)
    comment = Text()
    details = Document(allow_null=True)

    class Meta:
        model = Activity
        fields = ["kind", "actor", "on_behalf_of", "at", "revision", "comment", "details"]


class ApprovalDetailSerializer(ApprovalSerializer):
    schema = Document(allow_null=True)
    history = ActivitySerializer(many=True, read_only=True)

    class Meta(ApprovalSerializer.Meta):
        fields = [*ApprovalSerializer.Meta.fields, "schema", "history"]

    def to_representation(self, request: ApprovalRequest) -> dict[str, Any]:
        lines = inbox.history_of(request, self.context["member"])
        history = ActivitySerializer(lines, many=True).data
        return super().to_representation(request) | {"history": history}


class ValueSourceSerializer(serializers.Serializer):
    argument = Text(help_text="A JSON Pointer into the arguments.")
    checkpoint = serializers.IntegerField(allow_null=True)
    document = Text(
        required=False,
        allow_null=True,
        help_text="For one of the organisation's documents: its name, if you may know it.",
    )

    def get_fields(self) -> dict[str, serializers.Field]:
        origins = [origin.value for origin in Origin if origin != Origin.DOCUMENT]
        return super().get_fields() | {"from": serializers.ChoiceField(origins)}

    def to_representation(self, source: sources.Source) -> dict[str, Any]:
        shown = {
            "argument": source.argument,
            "checkpoint": source.checkpoint,
            "from": source.origin,
        }
        if source.origin != Origin.DOCUMENT:
            return shown
        name = None if source in self.context["withheld"] else source.file
        return shown | {"from": Origin.FILE.value, "document": name}


class ApprovalWithSources(ApprovalDetailSerializer):
    sources = serializers.SerializerMethodField()

    class Meta(ApprovalDetailSerializer.Meta):
        fields = [*ApprovalDetailSerializer.Meta.fields, "sources"]

    @extend_schema_field(ValueSourceSerializer(many=True))
    def get_sources(self, request: ApprovalRequest) -> Any:
        is_hidden = self.context["member"].is_customer  # They tell what tools returned.
        found = [] if is_hidden else sources.of(request).sources
        context = {"withheld": passages.withheld(request, found, self.context["member"])}
        return ValueSourceSerializer(found, many=True, context=context).data


class Terms(serializers.Serializer):
    queue = serializers.CharField(max_length=64, default=policy.DEFAULT_QUEUE)
    level = serializers.IntegerField(min_value=1, max_value=MAX_LEVEL, default=1)
    reviewers = serializers.IntegerField(min_value=1, max_value=MAX_REVIEWERS, default=1)
    deadline_seconds = serializers.IntegerField(
        min_value=1, max_value=int(MAX_DEADLINE.total_seconds()), required=False
    )
    escalate_to = serializers.CharField(max_length=64, required=False)
    confirm = serializers.BooleanField(default=False)
    by = serializers.ListField(
        child=_name(allow_null=True), max_length=policy.MAX_NAMES, required=False
    )
    standing = serializers.BooleanField(default=True)


class NewApproval(Terms):
    tool = serializers.CharField(validators=[validate_name])
    arguments = Document()
    reason = _comment(default="")
    schema = Document(required=False, max_length=100_000, help_text="A JSON Schema for edits.")
    agent = serializers.CharField(default="", validators=[validate_name])
    thread = Text(required=False, help_text="A thread or session whose chat the reviewer may read.")


def approval_from(terms: dict[str, Any]) -> Approval:
    seconds = terms.pop("deadline_seconds", None)
    try:
        return FromProgram(deadline=seconds and timedelta(seconds=seconds), **terms)
    except ValueError as error:
        raise Invalid(str(error)) from error


class Decision(serializers.Serializer):
    decision = serializers.ChoiceField(list(decisions.DECISIONS))
    comment = _comment(default="")
    revision = _revision()


class Edit(serializers.Serializer):
    arguments = Document()
    comment = _comment(default="")
    revision = _revision()


class Comment(serializers.Serializer):
    comment = _comment(default="")


class PassingOn(Comment):
    to = _name(help_text="A member's name.")
    revision = _revision()


class Reassignment(serializers.Serializer):
    to = serializers.ListField(
        child=_name(), min_length=1, max_length=policy.MAX_NAMES, help_text="Members and groups."
    )
    comment = _comment()
    revision = _revision()


class Check(Comment):
    verdict = serializers.ChoiceField([SpotCheck.FINE.value, SpotCheck.OBJECTED.value])


class Report(serializers.Serializer):
    outcome = serializers.ChoiceField([Status.EXECUTED.value, Status.FAILED.value])
    result = serializers.JSONField(required=False, allow_null=True)


class Wait(serializers.Serializer):
    wait = serializers.IntegerField(
        min_value=0, max_value=60, default=0, help_text="Seconds to wait while it is pending."
    )
