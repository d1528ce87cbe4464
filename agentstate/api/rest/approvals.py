import time
from datetime import timedelta
from typing import Any

from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import scope
from agentstate.accounts.models import KeyScope, validate_name
from agentstate.api.base import IDEMPOTENCY_KEY, Resource
from agentstate.api.wire import Document, Text
from agentstate.approvals import decisions, inbox, lifecycle, policy
from agentstate.approvals.models import MAX_COMMENT_LENGTH, Activity, ApprovalRequest, Status
from agentstate.approvals.policy import MAX_DEADLINE, MAX_LEVEL, MAX_REVIEWERS, Approval
from agentstate.conversations import thread_store
from agentstate.core.refusals import Invalid
from agentstate.runtime.calls import gates
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.frontends import pauses


def _comment(**options: Any) -> Text:
    return Text(max_length=MAX_COMMENT_LENGTH, **options)


def _revision() -> serializers.IntegerField:
    return serializers.IntegerField(
        required=False, help_text="The revision that you saw. Needed once it has been edited."
    )


class ApprovalSerializer(serializers.ModelSerializer):
    arguments = Document()
    reason = Text()
    requester = serializers.CharField(source="requester.username")
    queue = serializers.CharField(source="queue.name", allow_null=True)
    votes = serializers.SerializerMethodField()
    run = serializers.UUIDField(source="run_id", allow_null=True)
    call = serializers.UUIDField(source="call_id", allow_null=True)

    class Meta:
        model = ApprovalRequest
        fields = [
            *["id", "status", "tool", "arguments", "reason", "revision", "requester", "agent"],
            *["queue", "level", "reviewers", "votes", "escalated", "conversation", "run", "call"],
            *["created_at", "due_at", "decided_at"],
        ]

    def get_votes(self, request: ApprovalRequest) -> int:
        return len(request.voters)

    def to_representation(self, request: ApprovalRequest) -> dict[str, Any]:
        shown, viewer = super().to_representation(request), self.context["member"]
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
    comment = Text()
    details = Document(allow_null=True)

    class Meta:
        model = Activity
        fields = ["kind", "actor", "at", "revision", "comment", "details"]


class ApprovalDetailSerializer(ApprovalSerializer):
    schema = Document(allow_null=True)
    history = ActivitySerializer(many=True, read_only=True)

    class Meta(ApprovalSerializer.Meta):
        fields = [*ApprovalSerializer.Meta.fields, "schema", "history"]

    def to_representation(self, request: ApprovalRequest) -> dict[str, Any]:
        lines = inbox.history_of(request, self.context["member"])
        history = ActivitySerializer(lines, many=True).data
        return super().to_representation(request) | {"history": history}


class Terms(serializers.Serializer):
    queue = serializers.CharField(max_length=64, default=policy.DEFAULT_QUEUE)
    level = serializers.IntegerField(min_value=1, max_value=MAX_LEVEL, default=1)
    reviewers = serializers.IntegerField(min_value=1, max_value=MAX_REVIEWERS, default=1)
    deadline_seconds = serializers.IntegerField(
        min_value=1, max_value=int(MAX_DEADLINE.total_seconds()), required=False
    )
    escalate_to = serializers.CharField(max_length=64, required=False)
    confirm = serializers.BooleanField(default=False)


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
        return Approval(deadline=seconds and timedelta(seconds=seconds), **terms)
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


class Report(serializers.Serializer):
    outcome = serializers.ChoiceField([Status.EXECUTED.value, Status.FAILED.value])
    result = serializers.JSONField(required=False, allow_null=True)


class Wait(serializers.Serializer):
    wait = serializers.IntegerField(
        min_value=0, max_value=60, default=0, help_text="Seconds to wait while it is pending."
    )


class ApprovalFilters(filters.FilterSet):
    queue = filters.CharFilter("queue__name")
    requester = filters.CharFilter("requester__username")
    conversation = filters.UUIDFilter()
    run = filters.UUIDFilter("run_id")

    class Meta:
        model = ApprovalRequest
        fields = ["status", "tool", "agent"]


@extend_schema(responses=ApprovalDetailSerializer)
class Approvals(mixins.ListModelMixin, Resource):
    """Your own requests and those in your queues. An admin gets all of them."""

    queryset = ApprovalRequest.objects.select_related("requester", "queue")
    serializer_class = ApprovalSerializer
    filterset_class = ApprovalFilters
    ordering = ("created_at", "id")
    admins_see_all = True
    key_scope = KeyScope.APPROVALS
    for_customers = ["list", "retrieve", "decision", "withdrawal"]

    def get_queryset(self) -> Any:
        found = super().get_queryset()
        return (
            found if KeyScope.REVIEW in self.access.scopes else found.filter(requester=self.member)
        )

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "member": self.member}

    def check_key(self) -> None:
        if KeyScope.REVIEW not in self.access.scopes or self.action == "create":
            super().check_key()

    @extend_schema(responses=ApprovalSerializer(many=True))
    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return super().list(request)

    @extend_schema(
        request=NewApproval, responses={201: ApprovalDetailSerializer}, parameters=[IDEMPOTENCY_KEY]
    )
    def create(self, request: Request) -> Response:
        wanted = self.body(NewApproval)
        action = {
            name: wanted.pop(name, None)
            for name in ["tool", "arguments", "reason", "schema", "agent"]
        }
        if "thread" in wanted:
            action |= thread_store.place_of(self.member, wanted.pop("thread"))
        terms = approval_from(wanted)
        filed = lifecycle.file_from_outside(
            self.member, approval=terms, key=self.idempotency_key, **action
        )
        return self._show(filed, status=201)

    @extend_schema(parameters=[Wait])
    def retrieve(self, request: Request, pk: str) -> Response:
        deadline = time.monotonic() + self.query(Wait)["wait"]
        while (found := self.get_object()).is_pending and time.monotonic() < deadline:
            self.transaction.close()  # The wait holds no connection.
            time.sleep(0.25)
            self.transaction.enter_context(self.scope())
        return self._show(found)

    @extend_schema(request=Decision)
    @action(detail=True, methods=["post"])
    def decision(self, request: Request, pk: str) -> Response:
        found, wanted = self.get_object(), self.body(Decision)
        pauses.require_agent_of(found, self.member)
        decisions.DECISIONS[wanted.pop("decision")](found, by=self.member, **wanted)
        return self._show(found)

    @extend_schema(request=Comment)
    @action(detail=True, methods=["post"])
    def retraction(self, request: Request, pk: str) -> Response:
        """Take your vote back, while the request is pending."""
        decisions.retract(found := self.get_object(), by=self.member, **self.body(Comment))
        return self._show(found)

    @extend_schema(request=Edit)
    @action(detail=True, methods=["post"])
    def edit(self, request: Request, pk: str) -> Response:
        gates.edit(found := self.get_object(), by=self.member, **self.body(Edit))
        return self._show(found)

    @extend_schema(request=Comment)
    @action(detail=True, methods=["post"])
    def comments(self, request: Request, pk: str) -> Response:
        found = self.get_object()
        decisions.add_comment(found, self.body(Comment)["comment"], by=self.member)
        return self._show(found)

    @extend_schema(request=Comment)
    @action(detail=True, methods=["post"])
    def withdrawal(self, request: Request, pk: str) -> Response:
        lifecycle.withdraw(found := self.get_object(), by=self.member, **self.body(Comment))
        return self._show(found)

    @extend_schema(request=Report)
    @action(detail=True, methods=["post"])
    def outcome(self, request: Request, pk: str) -> Response:
        found, wanted = self.get_object(), self.body(Report)
        lifecycle.report(found, Status(wanted.pop("outcome")), by=self.member, **wanted)
        return self._show(found)

    def _show(self, found: ApprovalRequest, status: int = 200) -> Response:
        # Whoever has just moved it to a queue that is not theirs still gets their answer.
        with scope.of_organisation(found.organisation_id):
            shown = ApprovalDetailSerializer(found, context={"member": self.member}).data
        return Response(shown, status=status)
