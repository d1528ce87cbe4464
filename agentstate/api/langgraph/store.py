"""The member's own store. Their hosted graphs use the same one."""

import re
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts.models import KeyScope
from agentstate.api.langgraph import base
from agentstate.api.langgraph.base import LangGraph, document
from agentstate.api.wire import Document, Text
from agentstate.core import exact
from agentstate.core.refusals import Invalid
from agentstate.memory import memories, store


def _labels() -> serializers.ListField:
    return serializers.ListField(child=Text(), default=list)


class Named(serializers.Serializer):
    namespace, key = _labels(), Text()


class NewItem(Named):
    value = Document(max_length=store.MAX_SIZE, error_messages={"required": "Give a JSON object."})
    index = serializers.JSONField(default=True)
    ttl = serializers.FloatField(  # Minutes.
        min_value=0, max_value=memories.MAX_LIFETIME.total_seconds() / 60, default=0
    )


class ItemSearch(base.Page):
    namespace_prefix, filter, query = _labels(), document(), Text(default="")
    refresh_ttl = serializers.BooleanField(default=True)


class NamespaceSearch(base.Page):
    prefix, suffix = _labels(), _labels()
    max_depth = serializers.IntegerField(min_value=0, default=None)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)


class StoreRoute(LangGraph):
    key_scope = KeyScope.MEMORY

    def perform(self, do: str, **operation: Any) -> Any:
        return store.perform(self.member, [{"do": do, **operation}])[0]


class Items(StoreRoute):
    def get(self, request: Request) -> HttpResponseBase:
        query = request.query_params
        namespace, key = (
            [*filter(None, query.get("namespace", "").split("."))],
            query.get("key", ""),
        )
        refresh = query.get("refresh_ttl") != "false"
        item = self.perform("get", namespace=namespace, key=key, refresh=refresh)
        # LangGraph's server answers null, where its SDKs would raise on a 404.
        return Response(item) if item else HttpResponse("null", "application/json")

    def put(self, request: Request) -> Response:
        wanted = self.body(NewItem)
        text = _indexed(wanted["value"], wanted.pop("index"))
        self.perform("put", text=text, ttl_seconds=60 * wanted.pop("ttl") or None, **wanted)
        return Response(status=204)

    def delete(self, request: Request) -> Response:
        self.perform("put", value=None, **self.body(Named))
        return Response(status=204)


class SearchItems(StoreRoute):
    def post(self, request: Request) -> Response:
        wanted = self.body(ItemSearch)
        renamed = {"namespace_prefix": "namespace", "filter": "where", "refresh_ttl": "refresh"}
        operation = {renamed.get(name, name): value for name, value in wanted.items()}
        return Response({"items": self.perform("search", **operation)})


class Namespaces(StoreRoute):
    def post(self, request: Request) -> Response:
        wanted = self.body(NamespaceSearch)
        ends = {"prefixes": [wanted.pop("prefix")], "suffixes": [wanted.pop("suffix")]}
        found = self.perform("namespaces", depth=wanted.pop("max_depth"), **ends, **wanted)
        return Response({"namespaces": found})


def _indexed(value: dict[str, Any], index: Any) -> str:
    """The text by which a search finds the item."""
    if isinstance(index, bool) or index == ["$"]:
        return "\n".join(exact.texts_in(value)) if index else ""
    if not (
        isinstance(index, list) and all(re.fullmatch(r"[\w -]+", str(field)) for field in index)
    ):
        raise Invalid("An 'index' other than false or a list of top-level fields is not supported.")
    return "\n".join(exact.texts_in([value.get(str(name)) for name in index]))
