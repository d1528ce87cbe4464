"""Conversations as wholes: listing, searching, arranging, sharing and exporting."""

from datetime import timedelta
from typing import Any

from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import grants
from agentstate.accounts.models import KeyScope
from agentstate.api.base import IDEMPOTENCY_KEY, Resource, row_id
from agentstate.api.pagination import Cursors
from agentstate.api.rest.shapes import ConversationSerializer
from agentstate.api.wire import Document, Text
from agentstate.conversations import access, branches, library
from agentstate.conversations.models import Branch, Conversation
from agentstate.conversations.search import Hit
from agentstate.documents import quotes
from agentstate.http import downloads
from agentstate.runtime.control import inspection
from agentstate.runtime.control.browsing import ChatQuery
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.engine import sending
from agentstate.runtime.privacy import retention


def _flag() -> serializers.BooleanField:
    return serializers.BooleanField(allow_null=True, default=None)


def context_field(about: str) -> Document:
    return Document(required=False, max_length=sending.MAX_CONTEXT_LENGTH, help_text=about)


class NewConversation(serializers.Serializer):
    agent = serializers.CharField(max_length=64)
    title = Text(max_length=200, default="")
    private = serializers.BooleanField(default=False, help_text="It reads and writes no memory.")
    context = context_field("For the agent's code, as `ctx.context`.")  # type: ignore[assignment]
    ephemeral = serializers.BooleanField(default=False)
    ttl_seconds = serializers.IntegerField(
        min_value=1, max_value=10**9, required=False, help_text="Makes it ephemeral, for this long."
    )


class Arrangement(serializers.Serializer):
    title = Text(max_length=200, required=False)
    pinned = serializers.BooleanField(required=False)
    archived = serializers.BooleanField(required=False)


class ConversationQuery(serializers.Serializer):
    q = serializers.CharField(default="", allow_blank=True, max_length=1000)
    agent = serializers.CharField(default="", max_length=64)
    state = serializers.ChoiceField(list(inspection.STATES), required=False)
    archived, pinned, shared = _flag(), _flag(), _flag()


class SearchQuery(ConversationQuery):
    cursor = row_id(required=False)
    limit = serializers.IntegerField(min_value=1, max_value=100, default=20)


class HitSerializer(serializers.Serializer):
    conversation = serializers.UUIDField(source="passage.conversation_id")
    title = serializers.CharField(source="passage.conversation.title")
    checkpoint = serializers.IntegerField(source="passage.pk")
    branch = serializers.IntegerField(source="checkpoint.branch.number", allow_null=True)
    at = serializers.DateTimeField(source="passage.at")
    passage = serializers.SerializerMethodField(help_text="Empty while it is in cold storage.")

    def get_passage(self, hit: Any) -> list[dict[str, Any]]:
        return [{"text": text, "match": matched} for text, matched in hit.pieces]


class Share(serializers.Serializer):
    holder = serializers.CharField(help_text="A member's name, or a group's with ' (group)'.")
    right = serializers.ChoiceField(list(access.RIGHTS), allow_null=True)
    despite_documents = serializers.BooleanField(
        default=False, write_only=True, help_text="Even if it quotes what they may not read."
    )


class Deletion(serializers.Serializer):
    with_memories = serializers.BooleanField(default=False, help_text="Forget what came from it.")


class Hold(serializers.Serializer):
    held = serializers.BooleanField()


EXPORT = {
    (200, "application/json"): {"type": "array", "items": {"type": "object"}},
    (200, "text/markdown"): str,
}


class ExportQuery(serializers.Serializer):
    form = serializers.ChoiceField(["json", "md"], default="json")
    branch = row_id(required=False, help_text="For Markdown. By default, the current one.")


class InConversation(Resource):
    """Routes under one conversation. Opening it brings it back from cold storage."""

    queryset = Conversation.objects.select_related("current_branch", "owner")
    filter_backends = []

    def conversation(self) -> Conversation:
        conversation: Conversation = self.get_object()
        access.open_for(self.member, conversation)
        return conversation

    def branch_numbered(self, number: int | None) -> Branch:
        branch = branches.numbered(self.conversation(), number)
        is_hidden = (
            branch and branch.caller_id and not self.visibility(branch.conversation_id).calls
        )
        return self.found(None if is_hidden else branch, f"branch {number}")


class Conversations(mixins.RetrieveModelMixin, InConversation):
    serializer_class = ConversationSerializer
    for_customers = ["list", "create", "retrieve", "partial_update", "destroy", "search", "export"]
    ordering = ("-updated_at", "-id")

    @extend_schema(parameters=[ConversationQuery])
    def list(self, request: Request) -> Response:
        wanted = self.query(ConversationQuery)
        text, shelf = wanted.pop("q"), ChatQuery(self.member, **wanted)
        found = shelf.about(text, **Cursors().reach(request)) if text else shelf.conversations()
        page = self.paginate_queryset(found.prefetch_related("current_branch", "owner"))
        return self.get_paginated_response(ConversationSerializer(page, many=True).data)

    @extend_schema(
        request=NewConversation,
        responses={201: ConversationSerializer},
        parameters=[IDEMPOTENCY_KEY],
    )
    def create(self, request: Request) -> Response:
        wanted = self.body(NewConversation)
        agent_access.require(self.member, wanted["agent"])
        lifetime = timedelta(seconds=wanted.pop("ttl_seconds", 0))
        started = library.start(self.member, key=self.idempotency_key, lifetime=lifetime, **wanted)
        return Response(ConversationSerializer(started).data, status=201)

    @extend_schema(request=Arrangement)
    def partial_update(self, request: Request, pk: str) -> Response:
        library.update(conversation := self.get_object(), by=self.member, **self.body(Arrangement))
        return Response(ConversationSerializer(conversation).data)

    @extend_schema(parameters=[Deletion])
    def destroy(self, request: Request, pk: str) -> Response:
        conversation, wanted = self.get_object(), self.query(Deletion)
        if wanted["with_memories"]:
            self.access.require(KeyScope.MEMORY)
        retention.delete(conversation, by=self.member, **wanted)
        return Response(status=204)

    @extend_schema(parameters=[SearchQuery], responses=HitSerializer(many=True))
    @action(detail=False)
    def search(self, request: Request) -> Response:
        wanted = self.query(SearchQuery)
        text, size, after = wanted.pop("q"), wanted.pop("limit"), wanted.pop("cursor", None)
        query, hits = ChatQuery(self.member, **wanted), list[Hit]()
        while len(hits) <= size:
            found = query.messages(text, size=size + 1, after=after)
            hits += filter(self._is_visible, found)
            if len(found) <= size:
                break
            after = found[-1].passage.pk
        following = {"cursor": hits[size - 1].passage.pk} if hits[size:] else {}
        return self.page(HitSerializer(hits[:size], many=True).data, **following)

    def _is_visible(self, hit: Hit) -> bool:
        """False for a hit in a message that the reader may not see: the hit would reveal a word of
        it.
        """
        if self.visibility(hit.passage.conversation_id).calls:
            return True
        found = hit.checkpoint
        is_plain = found and found.message.role in {"user", "assistant"} and not found.message.calls
        return bool(found and is_plain and not found.branch.caller_id)

    @extend_schema(responses=Share(many=True))
    @action(detail=True)
    def shares(self, request: Request, pk: str) -> Response:
        held = access.shares_of(self.get_object())
        return self.page([{"holder": grants.name_of(who), "right": right} for who, right in held])

    @extend_schema(request=Share, responses=Share(many=True))
    @shares.mapping.post
    def share(self, request: Request, pk: str) -> Response:
        conversation, wanted = self.get_object(), self.body(Share)
        holder, despite = grants.named(wanted["holder"]), wanted["despite_documents"]
        quotes.share(conversation, holder, wanted["right"], by=self.member, despite=despite)
        return self.shares(request, pk)

    @extend_schema(parameters=[ExportQuery], responses=EXPORT)
    @action(detail=True)
    def export(self, request: Request, pk: str) -> HttpResponseBase:
        wanted = self.query(ExportQuery)
        branch = self.branch_numbered(wanted.get("branch"))
        return downloads.exported(branch, wanted["form"], by=self.member)

    @extend_schema(request=Hold, responses=Hold)
    @action(detail=True, methods=["post"], admins_see_all=True)
    def hold(self, request: Request, pk: str) -> Response:
        conversation, wanted = self.get_object(), self.body(Hold)
        retention.set_hold(conversation, wanted["held"], by=self.member)
        return Response(wanted)
