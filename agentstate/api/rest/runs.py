from collections.abc import AsyncIterator, Callable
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


def _control(act: Callable[..., None]) -> Any:
    """Make a route that calls `act` on a run, and answers with the run."""

    def route(self: Resource, request: Request, pk: str) -> Response:
        act(run := self.get_object(), by=self.member)
        return Response(RunSerializer(run).data)

    route.__name__ = act.__name__
    return extend_schema(request=None)(action(detail=True, methods=["post"])(route))


class Runs(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    queryset = Run.objects.select_related("branch")
    serializer_class = RunSerializer
    filterset_class = RunFilters
    admins_see_all = True
    ordering = ("-created_at", "-id")

    stop, retry = _control(runs.stop), _control(runs.retry)
    pause, resume = _control(oversight.pause), _control(oversight.resume)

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
    async for snapshot in feed.snapshots():
        said = [one for one in snapshot.checkpoints if not one.message.is_bookkeeping]
        lines = [event(one.position, type="message", **MessageSerializer(one).data) for one in said]
        if snapshot.draft not in {draft, ""}:
            lines.append(event(snapshot.position, type="draft", text=snapshot.draft))
        if snapshot.run.status != status:
            lines.append(
                event(snapshot.position, type="status", **RunSerializer(snapshot.run).data)
            )
        draft, status = snapshot.draft, snapshot.run.status
        yield ("".join(lines) or ": waiting\n\n").encode()
        if snapshot.run.finished_at:
            return
