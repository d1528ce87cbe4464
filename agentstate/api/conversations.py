from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_view, inline_serializer
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.base import IDEMPOTENCY_KEY, Resource, row_id
from agentstate.api.runs import RunSerializer
from agentstate.api.wire import Document, Text
from conversations import branches, history
from conversations.models import LAST_POSITION, Branch, Checkpoint, Conversation
from runtime import effects, registry, runs


class ConversationSerializer(serializers.ModelSerializer):
    branch = serializers.IntegerField(source="branch.number", help_text="The current branch.")

    class Meta:
        model = Conversation
        fields = ["id", "agent", "title", "branch", "created_at", "updated_at"]


class NewConversation(serializers.Serializer):
    agent = serializers.CharField(max_length=64)
    title = Text(max_length=200, default="")


class ConversationQuery(serializers.Serializer):
    q = serializers.CharField(default="", allow_blank=True, max_length=1000)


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
    created_at = serializers.DateTimeField()

    def to_representation(self, checkpoint: Checkpoint) -> dict[str, Any]:
        message = checkpoint.message
        shown: dict[str, Any] = {
            "checkpoint": checkpoint.pk,
            "role": message.role,
            "content": message.content,
        }
        if message.calls:
            shown["tool_calls"] = [
                {"id": c.id, "type": "function", "function": {"name": c.tool, "arguments": c.text}}
                for c in message.calls
            ]
        if message.role == "tool":
            shown |= {
                "tool_call_id": message.call_id,
                "name": message.tool,
                "outcome": message.outcome,
            }
        if message.reasoning:
            shown["reasoning"] = message.reasoning
        return shown | {"created_at": checkpoint.created_at}


class MessageQuery(serializers.Serializer):
    branch = row_id(required=False, help_text="By default, the current one.")
    cursor = serializers.IntegerField(min_value=0, max_value=LAST_POSITION - 2000, default=0)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=1000)


class NewMessage(serializers.Serializer):
    content = Text()
    branch = row_id(required=False, help_text="By default, the current one.")


class EffectSerializer(serializers.Serializer):
    tool = Text()
    arguments = Document()
    result = Text(allow_null=True)
    certain = serializers.BooleanField()
    at = serializers.DateTimeField()


class BranchSerializer(serializers.ModelSerializer):
    class Meta:
        model = Branch
        fields = ["number", "fork_position", "created_at"]


class BranchDetailSerializer(BranchSerializer):
    state = Document(read_only=True)
    effects = EffectSerializer(many=True, read_only=True, help_text="Done elsewhere, not undone.")

    class Meta(BranchSerializer.Meta):
        fields = [*BranchSerializer.Meta.fields, "state", "effects"]

    def to_representation(self, branch: Branch) -> dict[str, Any]:
        return super().to_representation(branch) | {
            "state": history.state_at(branch, history.length(branch)),
            "effects": EffectSerializer(effects.unseen(branch), many=True).data,
        }


class NewBranch(serializers.Serializer):
    checkpoint = row_id()


@extend_schema_view(list=extend_schema(parameters=[ConversationQuery]))
class Conversations(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    queryset = Conversation.objects.select_related("current_branch")
    serializer_class = ConversationSerializer
    ordering = ("-updated_at", "-id")

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        words = self.query(ConversationQuery)["q"]
        return queryset.filter(owner=self.member, title__icontains=words)

    @extend_schema(
        request=NewConversation,
        responses={201: ConversationSerializer},
        parameters=[IDEMPOTENCY_KEY],
    )
    def create(self, request: Request) -> Response:
        wanted = self.body(NewConversation)
        registry.require(wanted["agent"])
        conversation = branches.start(self.member, key=self.idempotency_key, **wanted)
        return Response(ConversationSerializer(conversation).data, status=201)

    @extend_schema(parameters=[MessageQuery], responses=MessageSerializer(many=True))
    @action(detail=True)
    def messages(self, request: Request, pk: str) -> Response:
        wanted = self.query(MessageQuery)
        branch = self._branch(wanted.get("branch"))
        last = wanted["cursor"] + wanted["limit"]
        found = list(history.path(branch, wanted["cursor"] + 1, last + 1))
        results = MessageSerializer(found[: wanted["limit"]], many=True).data
        more = len(found) > wanted["limit"]
        return self.page(results, **({"branch": branch.number, "cursor": last} if more else {}))

    @extend_schema(
        request=NewMessage,
        responses={202: inline_serializer("Accepted", {"run": RunSerializer()})},
        parameters=[IDEMPOTENCY_KEY],
    )
    @messages.mapping.post
    def send(self, request: Request, pk: str) -> Response:
        conversation, wanted = self.get_object(), self.body(NewMessage)
        branch = self._branch(wanted["branch"]) if "branch" in wanted else None
        run = runs.send(
            conversation, wanted["content"], by=self.member, key=self.idempotency_key, branch=branch
        )
        return Response({"run": RunSerializer(run).data}, status=202)

    @extend_schema(responses=BranchSerializer(many=True))
    @action(detail=True, ordering=("number",))
    def branches(self, request: Request, pk: str) -> Response:
        page = self.paginate_queryset(self.get_object().branches.all())
        return self.get_paginated_response(BranchSerializer(page, many=True).data)

    @extend_schema(request=NewBranch, responses={201: BranchDetailSerializer})
    @branches.mapping.post
    def fork(self, request: Request, pk: str) -> Response:
        branch = branches.fork(
            self.get_object(), self.body(NewBranch)["checkpoint"], by=self.member
        )
        return Response(BranchDetailSerializer(branch).data, status=201)

    @extend_schema(responses=BranchDetailSerializer)
    @action(detail=True, url_path="branches/<int:number>")
    def branch(self, request: Request, pk: str, number: int) -> Response:
        return Response(BranchDetailSerializer(self._branch(number)).data)

    @extend_schema(request=None, responses=ConversationSerializer)
    @action(detail=True, methods=["post"], url_path="branches/<int:number>/switch")
    def switch(self, request: Request, pk: str, number: int) -> Response:
        branch = self._branch(number)
        branches.switch(branch, by=self.member)
        return Response(ConversationSerializer(branch.conversation).data)

    def _branch(self, number: int | None) -> Branch:
        conversation: Conversation = self.get_object()
        if number is None:
            return conversation.branch
        return get_object_or_404(conversation.branches, number=number)
