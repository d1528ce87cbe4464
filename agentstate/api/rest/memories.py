from datetime import timedelta
from typing import Any

from django.http import HttpResponseBase
from django.shortcuts import get_object_or_404
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts.models import KeyScope, validate_name
from agentstate.api.base import FILE, Resource, row_id
from agentstate.api.wire import Text
from agentstate.http import downloads
from agentstate.memory import forgetting, memories, preferences, recall, withdrawals
from agentstate.memory.models import CURRENT, UNEXPIRED, Kind, Memory, Shelf
from agentstate.memory.subjects import Subject
from agentstate.runtime.definitions import access

WRITTEN = [Kind.FACT.value, Kind.DECISION.value, Kind.SESSION.value]
SUBJECTS = ["user", "agent", "organisation"]
SHELVES = {"memories": [Shelf.MEMORY], "conversations": [Shelf.TURN]}


class SourceSerializer(serializers.Serializer):
    conversation = serializers.UUIDField(source="conversation_id", allow_null=True)
    checkpoint = serializers.IntegerField(source="checkpoint_id", allow_null=True)


class WithdrawalSerializer(SourceSerializer):
    at = serializers.DateTimeField()


class Turn(serializers.Serializer):
    checkpoint = row_id()


class MemorySerializer(serializers.ModelSerializer):
    text = Text()
    value = serializers.JSONField(allow_null=True)
    subject = serializers.ChoiceField(SUBJECTS)
    author = serializers.CharField(source="author.username")
    source = SourceSerializer(source="*")  # type: ignore[assignment]
    sliding = serializers.BooleanField(source="slides_by", allow_null=True)

    class Meta:
        model = Memory
        fields = [
            *["id", "kind", "key", "text", "value", "subject", "agent", "origin", "author"],
            *["source", "created_at", "superseded_at", "expires_at", "sliding"],
        ]


class RecalledSerializer(serializers.Serializer):
    text = Text()
    kind = serializers.CharField(help_text="A memory's kind, or `said` or `answered` for a turn.")
    id = serializers.UUIDField(allow_null=True)
    key = serializers.CharField(allow_blank=True)
    source = SourceSerializer(source="*")  # type: ignore[assignment]
    at = serializers.DateTimeField()
    score = serializers.FloatField()


class RecallSerializer(serializers.Serializer):
    results = RecalledSerializer(many=True)
    next = serializers.CharField(allow_null=True)
    semantic = serializers.BooleanField(help_text="False if only keywords could be used.")
    reranked = serializers.BooleanField(help_text="Whether the reranker chose the turns.")


class NewMemory(serializers.Serializer):
    text = Text()
    key = Text(default="", allow_null=True)
    kind = serializers.ChoiceField(WRITTEN, default=Kind.FACT.value)
    subject = serializers.ChoiceField(SUBJECTS, default="user")
    agent = serializers.CharField(default="", validators=[validate_name])
    replaces = serializers.UUIDField(required=False)
    ttl_seconds = serializers.IntegerField(
        min_value=1, max_value=int(memories.MAX_LIFETIME.total_seconds()), required=False
    )
    sliding = serializers.BooleanField(default=False)


class Correction(serializers.Serializer):
    text = Text()


class RecallQuery(serializers.Serializer):
    q = Text()
    limit = serializers.IntegerField(min_value=1, max_value=100, default=10)
    tokens = serializers.IntegerField(min_value=1, max_value=10**6, required=False)
    agent = serializers.CharField(required=False, help_text="Leave out other agents' memories.")
    only = serializers.ChoiceField(list(SHELVES), required=False)
    rerank = serializers.BooleanField(default=True, help_text="Takes up to a second.")


class Pause(serializers.Serializer):
    paused = serializers.BooleanField()


class MemoryFilters(filters.FilterSet):
    class Meta:
        model = Memory
        fields = ["kind", "key", "agent"]


class Memories(mixins.ListModelMixin, Resource):
    """Your own memories, and those of the organisation and its agents."""

    queryset = Memory.objects.none()  # For the schema.
    serializer_class = MemorySerializer
    filterset_class = MemoryFilters
    ordering = ("-created_at", "-id")
    key_scope = KeyScope.MEMORY
    for_customers = True

    def get_queryset(self) -> Any:
        if getattr(self, "swagger_fake_view", False):
            return self.queryset
        shown = CURRENT if self.action == "list" else UNEXPIRED
        hidden = access.hidden_memories(self.member)
        return Memory.objects.filter(shown).exclude(hidden).select_related("author")

    @extend_schema(request=NewMemory, responses={201: MemorySerializer})
    def create(self, request: Request) -> Response:
        wanted = self.body(NewMemory)
        if "replaces" in wanted:
            wanted["replaces"] = get_object_or_404(self.get_queryset(), pk=wanted["replaces"])
        subject = Subject.named(wanted.pop("subject"), self.member, wanted.pop("agent"))
        lifetime = timedelta(seconds=wanted.pop("ttl_seconds", 0))
        wanted |= {"key": wanted["key"] or ""}
        kept = memories.remember(
            by=self.member, subject=subject, lifetime=lifetime or None, **wanted
        )
        return Response(MemorySerializer(kept).data, status=201)

    def retrieve(self, request: Request, pk: str) -> Response:
        memories.use([memory := self.get_object()])
        return Response(MemorySerializer(memory).data)

    @extend_schema(request=Correction)
    def partial_update(self, request: Request, pk: str) -> Response:
        memory = self.get_object()
        corrected = memories.correct(memory, self.body(Correction)["text"], by=self.member)
        return Response(MemorySerializer(corrected).data)

    def destroy(self, request: Request, pk: str) -> Response:
        forgetting.forget(self.get_object(), by=self.member)
        return Response(status=204)

    @extend_schema(responses=MemorySerializer(many=True), filters=False)
    @action(detail=True)
    def history(self, request: Request, pk: str) -> Response:
        versions = memories.history(self.get_object()).select_related("author")
        page = self.paginate_queryset(versions)
        return self.get_paginated_response(MemorySerializer(page, many=True).data)

    @extend_schema(parameters=[RecallQuery], responses=RecallSerializer)
    @action(detail=False, holds_transaction=False)
    def search(self, request: Request) -> Response:
        wanted = self.query(RecallQuery)
        shelves = SHELVES.get(wanted.pop("only", ""), [Shelf.MEMORY, Shelf.TURN])
        with self.scope():
            wanted["hidden"] = access.hidden_memories(self.member)
        hits = recall.search(self.member, wanted.pop("q"), shelves=shelves, **wanted)
        how = {"semantic": hits.by_meaning, "reranked": hits.is_reranked}
        return Response(RecallSerializer({"results": hits.found, "next": None, **how}).data)

    @extend_schema(responses=WithdrawalSerializer(many=True), filters=False)
    @action(detail=False, ordering=("-checkpoint_id",))
    def withdrawn(self, request: Request) -> Response:
        """Past turns that are no longer recalled, because they mention a forgotten or corrected
        fact.
        """
        page = self.paginate_queryset(withdrawals.of(self.member))
        return self.get_paginated_response(WithdrawalSerializer(page, many=True).data)

    @extend_schema(request=Turn, responses={204: None})
    @withdrawn.mapping.post
    def forget_turn(self, request: Request) -> Response:
        forgetting.forget_turn(self.body(Turn)["checkpoint"], by=self.member)
        return Response(status=204)

    @extend_schema(responses=FILE)
    @action(detail=False)
    def export(self, request: Request) -> HttpResponseBase:
        return downloads.own_memories(self.member)

    @extend_schema(responses=Pause)
    @action(detail=False)
    def pause(self, request: Request) -> Response:
        return Response({"paused": self.member.memory_paused})

    @extend_schema(request=Pause, responses=Pause)
    @pause.mapping.put
    def set_pause(self, request: Request) -> Response:
        memories.set_paused(self.member, self.body(Pause)["paused"])
        return self.pause(request)


class PreferenceSerializer(serializers.Serializer):
    id = serializers.UUIDField(read_only=True)
    key = serializers.CharField(read_only=True)
    type = serializers.SerializerMethodField()
    value = serializers.JSONField()

    def get_type(self, preference: Memory) -> str:
        return preferences.type_of(preference.value)


class Preferences(Resource):
    """Preferences that every agent is given.

    Those kept to one agent are listed with the memories.
    """

    serializer_class = PreferenceSerializer
    filter_backends = []
    lookup_field, lookup_value_converter = "key", "str"
    key_scope = KeyScope.MEMORY
    for_customers = True

    def list(self, request: Request) -> Response:
        return self.page(
            PreferenceSerializer(preferences.of(self.member, agent=""), many=True).data
        )

    def retrieve(self, request: Request, key: str) -> Response:
        return Response(PreferenceSerializer(self._named(key)).data)

    def update(self, request: Request, key: str) -> Response:
        value = self.body(PreferenceSerializer)["value"]
        return Response(PreferenceSerializer(preferences.prefer(key, value, by=self.member)).data)

    def destroy(self, request: Request, key: str) -> Response:
        forgetting.forget(self._named(key), by=self.member)
        return Response(status=204)

    def _named(self, key: str) -> Memory:
        return self.found(preferences.named(self.member, key, agent=""))
