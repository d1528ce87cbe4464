"""The tool ledger, and how an outside program puts its own calls on it."""

from typing import Any
from uuid import UUID

from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts.models import KeyScope, validate_name
from agentstate.api.base import IDEMPOTENCY_KEY, Resource
from agentstate.api.rest.approval_shapes import Terms, approval_from
from agentstate.api.rest.undos import UndoSerializer
from agentstate.api.wire import Document, Text
from agentstate.core import names
from agentstate.core.refusals import Invalid
from agentstate.runtime.control import undos
from agentstate.runtime.engine import remote, settlement
from agentstate.runtime.models import ToolCall

MAX_RESULT = 1_000_000


class CallSerializer(serializers.ModelSerializer):
    user = serializers.CharField(source="run.sender.username")
    arguments = serializers.JSONField(allow_null=True)
    progress = serializers.JSONField(allow_null=True)
    late_result = serializers.JSONField(allow_null=True)
    idempotency_key = serializers.UUIDField()
    undo = UndoSerializer(allow_null=True, help_text="If its undo is owed or was asked for.")
    undoes = serializers.UUIDField(
        source="run.undoes", allow_null=True, help_text="For an undo, the call that it reverses."
    )

    class Meta:
        model = ToolCall
        fields = [
            *["id", "status", "tool", "effect", "arguments", "attempts", "progress", "cache_hit"],
            *["late_result", "user", "run", "conversation", "approval", "confirmation"],
            *["idempotency_key", "undo", "undoes", "created_at", "started_at", "finished_at"],
        ]


class StartedCall(CallSerializer):
    yours = serializers.BooleanField(help_text="Whether this attempt is to run the function now.")
    result = Text(allow_null=True)

    class Meta(CallSerializer.Meta):
        fields = [*CallSerializer.Meta.fields, "yours", "result"]


class CallFilters(filters.FilterSet):
    run = filters.UUIDFilter()
    conversation = filters.UUIDFilter()

    class Meta:
        model = ToolCall
        fields = ["status", "tool"]


class Attempt(serializers.Serializer):
    attempt = serializers.CharField(max_length=64, help_text="Random, and new for each attempt.")


class NewCall(Attempt):
    tool = serializers.RegexField(f"^{names.TOOL}$")
    arguments = Document()
    effect = serializers.ChoiceField(["read", "idempotent", "once"], default="once")
    approval = Terms(allow_null=True, default=None)
    approved_in = serializers.UUIDField(
        allow_null=True,
        default=None,
        help_text="A request of yours for this call, which is approved.",
    )
    reason = Text(default="", max_length=10_000)
    agent = serializers.CharField(default="program", validators=[validate_name])


class Result(Attempt):
    result = Text(max_length=MAX_RESULT)
    error_types = serializers.ListField(child=serializers.CharField(), default=list, max_length=500)


class Settlement(serializers.Serializer):
    happened = serializers.BooleanField()
    result = Text(required=False, max_length=MAX_RESULT, help_text="What the agent is told.")
    comment = Text(default="", max_length=10_000)


class NewUndo(serializers.Serializer):
    is_checked = serializers.BooleanField(
        default=False, help_text="An admin has checked that an earlier try did not take effect."
    )


class Calls(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    """Your own calls. An admin gets the whole organisation's."""

    queryset = ToolCall.objects.select_related("run__sender", "undo__sender")
    serializer_class = CallSerializer
    filterset_class = CallFilters
    ordering = ("-created_at", "-id")
    admins_see_all = True
    key_scope = KeyScope.APPROVALS

    @extend_schema(request=NewCall, responses={200: StartedCall}, parameters=[IDEMPOTENCY_KEY])
    def create(self, request: Request) -> Response:
        wanted: dict[str, Any] = self.body(NewCall)
        if not self.idempotency_key:
            raise Invalid("A call needs an Idempotency-Key: it is what makes two calls one.")
        wanted["approval"] = wanted["approval"] and approval_from(wanted["approval"])
        call, yours, result = remote.start(self.member, key=self.idempotency_key, **wanted)
        vars(call).update(yours=yours, result=result)
        return Response(StartedCall(call).data)

    @extend_schema(request=Attempt, responses={204: None})
    @action(detail=True, methods=["post"])
    def heartbeat(self, request: Request, pk: str) -> Response:
        remote.renew(self.get_object(), by=self.member, **self.body(Attempt))
        return Response(status=204)

    @extend_schema(request=Result)
    @action(detail=True, methods=["post"])
    def result(self, request: Request, pk: str) -> Response:
        remote.finish(call := self.get_object(), by=self.member, **self.body(Result))
        return Response(CallSerializer(call).data)

    @extend_schema(request=Settlement)
    @action(detail=True, methods=["post"])
    def settlement(self, request: Request, pk: str) -> Response:
        settlement.settle(call := self.get_object(), by=self.member, **self.body(Settlement))
        return Response(CallSerializer(call).data)

    @extend_schema(request=NewUndo, responses={202: UndoSerializer})
    @action(detail=True, methods=["post"])
    def undo(self, request: Request, pk: UUID) -> Response:
        """For its sender, whoever approved it, and admins. Asking again changes nothing."""
        if not undos.open_to(self.member, [pk]):
            self.get_object()  # Whoever cannot even see the call gets a 404.
        asked = undos.ask(pk, by=self.member, **self.body(NewUndo))
        return Response(UndoSerializer(asked.undo).data, status=202)
