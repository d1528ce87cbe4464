"""A conversation's messages and files."""

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.base import FILE, IDEMPOTENCY_KEY, Upload, row_id
from agentstate.api.rest.conversations import InConversation, context_field
from agentstate.api.rest.runs import RunSerializer
from agentstate.api.rest.shapes import AttachmentSerializer, MessageSerializer
from agentstate.api.wire import Text
from agentstate.conversations import artifacts, history
from agentstate.conversations.models import LAST_POSITION
from agentstate.http import downloads
from agentstate.runtime.engine import sending, waiting
from agentstate.runtime.models import Run

ACCEPTED = {202: inline_serializer("Accepted", {"run": RunSerializer()})}


class MessageQuery(serializers.Serializer):
    branch = row_id(required=False, help_text="By default, the current one.")
    cursor = serializers.IntegerField(min_value=0, max_value=LAST_POSITION - 2000, default=0)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=1000)


class NewMessage(serializers.Serializer):
    content = Text()
    branch = row_id(required=False, help_text="By default, the current one.")
    artifacts = serializers.ListField(child=serializers.CharField(), default=list)
    agent = serializers.CharField(default="", help_text="Go on with this agent from here.")
    context = context_field("Over the conversation's, for this message's run.")  # type: ignore[assignment]


class NewEvent(serializers.Serializer):
    name = Text()
    data = serializers.JSONField(allow_null=True, default=None)  # type: ignore[assignment]


def accepted(run: Run) -> Response:
    return Response({"run": RunSerializer(run).data}, status=202)


class Messages(InConversation):
    for_customers = ["messages", "send", "upload", "artifact"]

    @extend_schema(parameters=[MessageQuery], responses=MessageSerializer(many=True))
    @action(detail=True)
    def messages(self, request: Request, pk: str) -> Response:
        wanted = self.query(MessageQuery)
        branch = self.branch_numbered(wanted.get("branch"))
        last = wanted["cursor"] + wanted["limit"]
        path = history.path(branch, wanted["cursor"] + 1, last + 1)
        found = self.visibility(branch.conversation_id).of_checkpoints(path)
        said = [
            checkpoint
            for checkpoint in found[: wanted["limit"]]
            if not checkpoint.message.is_bookkeeping
        ]
        following = {"branch": branch.number, "cursor": last} if found[wanted["limit"] :] else {}
        return self.page(MessageSerializer(said, many=True).data, **following)

    @extend_schema(request=NewMessage, responses=ACCEPTED, parameters=[IDEMPOTENCY_KEY])
    @messages.mapping.post
    def send(self, request: Request, pk: str) -> Response:
        conversation, wanted = self.get_object(), self.body(NewMessage)
        if "branch" in wanted:
            wanted["branch"] = self.branch_numbered(wanted["branch"])
        return accepted(
            sending.send(conversation, by=self.member, key=self.idempotency_key, **wanted)
        )

    @extend_schema(request=NewEvent, responses={202: None}, parameters=[IDEMPOTENCY_KEY])
    @action(detail=True, methods=["post"])
    def events(self, request: Request, pk: str) -> Response:
        """Send an event for `wait_for_event`. It is stored until a call waits for it."""
        conversation, wanted = self.get_object(), self.body(NewEvent)
        waiting.deliver(conversation, by=self.member, key=self.idempotency_key, **wanted)
        return Response(status=202)

    @extend_schema(request=Upload, responses={201: AttachmentSerializer})
    @action(detail=True, methods=["post"], url_path="artifacts", parser_classes=[MultiPartParser])
    def upload(self, request: Request, pk: str) -> Response:
        conversation, file = self.get_object(), self.body(Upload)["file"]
        attachment = artifacts.upload(conversation, file.name, file, by=self.member)
        return Response(AttachmentSerializer(attachment).data, status=201)

    @extend_schema(responses=FILE)
    @action(detail=True, url_path="artifacts/<slug:key>")
    def artifact(self, request: Request, pk: str, key: str) -> HttpResponse:
        return downloads.artifact(self.conversation(), key)
