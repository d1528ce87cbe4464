"""The routes through which the client's adapters store. They are not for other programs."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts.models import KeyScope
from agentstate.api.base import Resource, row_id
from agentstate.api.wire import Document, Text
from agentstate.conversations import thread_store
from agentstate.conversations.models import Thread
from agentstate.core.refusals import Invalid
from agentstate.memory import memories, store
from agentstate.runtime.privacy import retention

MAX_ENTRIES = 10_000


def _name(**options: Any) -> serializers.CharField:
    return serializers.CharField(trim_whitespace=False, max_length=1000, **options)


def _names(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=_name(allow_blank=True), **options)


class ThreadSerializer(serializers.ModelSerializer):
    class Meta:
        model = Thread
        fields = ["name", "conversation"]


class Named(serializers.Serializer):
    thread = _name()


class EntryQuery(Named):
    namespace = _name(required=False, allow_blank=True)
    key, before = _name(required=False), _name(required=False)
    before_id = row_id(required=False)
    by_arrival = serializers.BooleanField(default=False)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)


class Removal(serializers.Serializer):
    thread = _name(default="", source="name")
    keys, runs = _names(default=list), _names(default=list)


class Copy(Named):
    target = _name()


@extend_schema(exclude=True)
class Threads(mixins.ListModelMixin, Resource):
    queryset = Thread.objects.exclude(name="")
    serializer_class = ThreadSerializer
    ordering = ("id",)

    @action(detail=False, holds_transaction=False)
    def entries(self, request: Request) -> Response:
        wanted = self.query(EntryQuery)
        with self.scope():
            thread = thread_store.named(self.member, wanted.pop("thread"))
            found = thread and thread_store.read(thread, thread_store.heads(thread, **wanted))
        return Response(found or {"entries": [], "parts": {}})

    @entries.mapping.post
    def extend(self, request: Request) -> Response:
        # By hand: this is on every step of a graph, and a serializer costs more than the write.
        match request.data:
            case {"thread": str(name), "agent": str(agent), "entries": list(entries)}:
                if len(entries) <= MAX_ENTRIES:
                    return Response(
                        {"numbers": thread_store.extend(self.member, name, agent, entries)}
                    )
        raise Invalid(f"Send {{thread, agent, entries}}, with up to {MAX_ENTRIES:,} entries.")

    @entries.mapping.delete
    def delete_thread(self, request: Request) -> Response:
        with self.scope():
            if thread := thread_store.named(self.member, self.query(Named)["thread"]):
                retention.delete(thread.conversation, by=self.member)
        return Response(status=204)

    @action(detail=False, methods=["post"])
    def removal(self, request: Request) -> Response:
        return Response({"removed": thread_store.remove(self.member, **self.body(Removal))})

    @action(detail=False, methods=["post"])
    def copy(self, request: Request) -> Response:
        wanted = self.body(Copy)
        if source := thread_store.named(self.member, wanted["thread"]):
            thread_store.copy(source, wanted["target"], by=self.member)
        return Response(status=204)


class Get(serializers.Serializer):
    namespace, key = _names(), _name()
    refresh = serializers.BooleanField(default=True)


class Put(serializers.Serializer):
    namespace, key = _names(), _name()
    value = Document(allow_null=True, max_length=store.MAX_SIZE)
    text = Text(default="")
    ttl_seconds = serializers.FloatField(
        min_value=0, max_value=memories.MAX_LIFETIME.total_seconds(), allow_null=True, default=None
    )


class Paged(serializers.Serializer):
    limit = serializers.IntegerField(min_value=0, max_value=10_000, default=10)
    offset = serializers.IntegerField(min_value=0, max_value=10**6, default=0)


class SearchItems(Paged):
    namespace = _names()
    query = Text(default="")
    where = Document(allow_null=True, default=None)
    refresh = serializers.BooleanField(default=True)


class Namespaces(Paged):
    prefixes = serializers.ListField(child=_names(), default=list)
    suffixes = serializers.ListField(child=_names(), default=list)
    depth = serializers.IntegerField(min_value=0, allow_null=True, default=None)


class Operations(serializers.Serializer):
    SHAPES = {"get": Get, "put": Put, "search": SearchItems, "namespaces": Namespaces}

    operations = serializers.ListField(child=serializers.DictField(), max_length=1000)

    def validate_operations(self, operations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        checked = []
        for operation in operations:
            if not (shape := self.SHAPES.get(str(operation.get("do")))):
                raise serializers.ValidationError(f"do is one of {', '.join(self.SHAPES)}.")
            (serializer := shape(data=operation)).is_valid(raise_exception=True)
            checked.append({"do": operation["do"], **serializer.validated_data})
        return checked


@extend_schema(exclude=True)
class Store(Resource):
    key_scope = KeyScope.MEMORY

    def create(self, request: Request) -> Response:
        return Response(
            {"results": store.perform(self.member, self.body(Operations)["operations"])}
        )
