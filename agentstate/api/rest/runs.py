from collections.abc import AsyncIterator
from typing import Any

from django.http import StreamingHttpResponse
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.base import Resource
from agentstate.api.feeds import Feed
from agentstate.api.rest.shapes import MessageSerializer
from agentstate.api.wire import Text
from agentstate.conversations import access
from agentstate.core import exact
from agentstate.http.downloads import event_stream
from agentstate.runtime.control import oversight
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine import runs
from agentstate.runtime.models import Run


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
            *["input_tokens", "output_tokens", "paused", "created_at", "started_at", "finished_at"],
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
    admins_see_all = True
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

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, pk: str) -> Response:
        oversight.pause(run := self.get_object(), by=self.member)
        return Response(RunSerializer(run).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, pk: str) -> Response:
        oversight.resume(run := self.get_object(), by=self.member)
        return Response(RunSerializer(run).data)

    @extend_schema(responses={(200, "text/event-stream"): str})
    @action(detail=True, admins_see_all=False)
    def events(self, request: Request, pk: str) -> StreamingHttpResponse:
        """`message`, `draft` and `status` events. It goes on after `Last-Event-ID`."""
        run, seen = self.get_object(), request.headers.get("Last-Event-ID", "")
        access.open_for(self.member, run.conversation)
        after = int(seen) if seen.isascii() and seen.isdigit() and len(seen) < 10 else 0
        return event_stream(_events(Feed(request, run, after)))


async def _events(feed: Feed) -> AsyncIterator[bytes]:
    def event(position: int, **data: Any) -> str:
        return f"id: {position}\ndata: {exact.dumps(data, default=str)}\n\n"

    draft, status = "", ""
    async for look in feed.looks():
        said = [one for one in look.checkpoints if not one.message.is_bookkeeping]
        lines = [event(one.position, type="message", **MessageSerializer(one).data) for one in said]
        if look.draft not in {draft, ""}:
            lines.append(event(look.position, type="draft", text=look.draft))
        if look.run.status != status:
            lines.append(event(look.position, type="status", **RunSerializer(look.run).data))
        draft, status = look.draft, look.run.status
        yield ("".join(lines) or ": waiting\n\n").encode()
        if look.run.finished_at:
            return
