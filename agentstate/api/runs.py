from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.base import Resource
from agentstate.api.wire import Text
from runtime import registry, runs, settlement
from runtime.models import Run, ToolCall


class AgentSerializer(serializers.Serializer):
    name = serializers.CharField()
    description = serializers.CharField()
    version = serializers.CharField()
    tools = serializers.ListField(child=serializers.CharField())


class Agents(Resource):
    serializer_class = AgentSerializer
    filter_backends = []

    def list(self, request: Request) -> Response:
        return self.page(AgentSerializer(registry.agents().values(), many=True).data)


class RunSerializer(serializers.ModelSerializer):
    input = Text(source="input.content", allow_null=True, help_text="Its message, while queued.")
    branch = serializers.IntegerField(source="branch.number")

    class Meta:
        model = Run
        fields = [
            *["id", "status", "detail", "conversation", "branch", "agent", "input", "steps"],
            *["created_at", "started_at", "finished_at"],
        ]


class RunFilters(filters.FilterSet):
    conversation = filters.UUIDFilter()

    class Meta:
        model = Run
        fields = ["status"]


class Runs(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    queryset = Run.objects.select_related("branch")
    serializer_class = RunSerializer
    filterset_class = RunFilters
    ordering = ("-created_at", "-id")

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def stop(self, request: Request, pk: str) -> Response:
        runs.stop(run := self.get_object(), by=self.member)
        return Response(RunSerializer(run).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, pk: str) -> Response:
        runs.retry(run := self.get_object(), by=self.member)
        return Response(RunSerializer(run).data)


class CallSerializer(serializers.ModelSerializer):
    user = serializers.CharField(source="run.sender.username")
    arguments = serializers.JSONField(allow_null=True)
    late_result = serializers.JSONField(allow_null=True)
    idempotency_key = serializers.UUIDField(source="pk")

    class Meta:
        model = ToolCall
        fields = [
            *[
                "id",
                "status",
                "tool",
                "effect",
                "arguments",
                "attempts",
                "cache_hit",
                "late_result",
                "user",
            ],
            *["run", "conversation", "approval", "confirmation", "idempotency_key"],
            *["created_at", "started_at", "finished_at"],
        ]


class CallFilters(filters.FilterSet):
    run = filters.UUIDFilter()
    conversation = filters.UUIDFilter()

    class Meta:
        model = ToolCall
        fields = ["status", "tool"]


class Settlement(serializers.Serializer):
    happened = serializers.BooleanField()
    result = Text(required=False, max_length=1_000_000, help_text="What the agent is told.")
    comment = Text(default="", max_length=10_000)


class Calls(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    """The tool ledger: one's own calls, or the organisation's for an admin."""

    queryset = ToolCall.objects.select_related("run__sender")
    serializer_class = CallSerializer
    filterset_class = CallFilters
    ordering = ("-created_at", "-id")
    admins_see_all = True

    @extend_schema(request=Settlement)
    @action(detail=True, methods=["post"])
    def settlement(self, request: Request, pk: str) -> Response:
        settlement.settle(call := self.get_object(), by=self.member, **self.body(Settlement))
        return Response(CallSerializer(call).data)
