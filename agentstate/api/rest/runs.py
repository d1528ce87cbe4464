from collections.abc import AsyncIterator, Callable
from typing import Any

from django.db.models import QuerySet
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
from agentstate.api.wire import Dollars, Text
from agentstate.conversations import access, readings
from agentstate.http import sse
from agentstate.runtime.control import oversight
from agentstate.runtime.engine import retrying, stopping, waiting
from agentstate.runtime.models import TOKEN_COUNTS, Run


class RunSerializer(serializers.ModelSerializer):
    input = Text(source="input.content", allow_null=True, help_text="Its message, while queued.")
    branch = serializers.IntegerField(source="branch.number")
    parent = serializers.UUIDField(  # type: ignore[assignment]
        source="parent_id", allow_null=True, help_text="For a sub-agent, the run that called it."
    )
    output = serializers.JSONField(allow_null=True, help_text="If its agent has an `output` type.")
    question = Text(source="open_question.arguments.question", allow_null=True)
    choices = serializers.ListField(
        child=Text(), source="open_question.arguments.choices", allow_null=True
    )
    # These include its sub-agents'.
    steps = serializers.IntegerField(source="total.steps")
    input_tokens = serializers.IntegerField(source="total.input_tokens")
    cached_tokens = serializers.IntegerField(source="total.cached_tokens")
    cache_write_tokens = serializers.IntegerField(source="total.cache_write_tokens")
    output_tokens = serializers.IntegerField(source="total.output_tokens")
    reasoning_tokens = serializers.IntegerField(source="total.reasoning_tokens")
    cost = Dollars(source="total.cost")

    class Meta:
        model = Run
        fields = [
            *["id", "status", "detail", "conversation", "branch", "agent", "input", "steps"],
            *["parent", "output", "question", "choices", *TOKEN_COUNTS, "cost"],
            *["paused", "created_at", "started_at", "finished_at"],
        ]

    def to_representation(self, run: Run) -> dict[str, Any]:
        """An admin sees everyone's runs, but not what is said in them."""
        shown, view = super().to_representation(run), self.context.get("view")
        if not (run.started_at or run.finished_at):
            shown["detail"] = waiting.why_unseen(run)
        if view and view.member.is_admin and readings.needs_reason(view.member, run.conversation):
            return shown | {"input": None, "output": None}
        return shown


class RunFilters(filters.FilterSet):
    conversation = filters.UUIDFilter()
    parent = filters.UUIDFilter()

    class Meta:
        model = Run
        fields = ["status"]


def _control(act: Callable[..., None]) -> Any:
    """Make a route that calls `act` on a run, and answers with the run."""

    def route(self: Resource, request: Request, pk: str) -> Response:
        act(run := self.get_object(), by=self.member)
        return Response(RunSerializer(run, context={"view": self}).data)

    route.__name__ = act.__name__
    return extend_schema(request=None)(action(detail=True, methods=["post"])(route))


class Runs(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    queryset = Run.objects.select_related("branch", "conversation")
    serializer_class = RunSerializer
    filterset_class = RunFilters
    admins_see_all = True
    for_customers = ["list", "retrieve", "events", "stop", "retry", "wake"]
    ordering = ("-created_at", "-id")

    stop, retry = _control(stopping.stop), _control(retrying.retry)
    wake = _control(waiting.wake)
    pause, resume = _control(oversight.pause), _control(oversight.resume)

    def get_queryset(self) -> QuerySet[Run]:
        """Customers do not get sub-agents' runs, which would reveal a call's arguments
        and result."""
        found = super().get_queryset()
        return found.filter(parent=None) if getattr(self.member, "is_customer", False) else found

    @extend_schema(responses={(200, "text/event-stream"): str})
    @action(detail=True, admins_see_all=False)
    def events(self, request: Request, pk: str) -> StreamingHttpResponse:
        """`message`, `draft` and `status` events. It goes on after `Last-Event-ID`."""
        run, seen = self.get_object(), request.headers.get("Last-Event-ID", "")
        access.open_for(self.member, run.conversation)
        after = int(seen) if seen.isascii() and seen.isdigit() and len(seen) < 10 else 0
        return sse.response(_events(Feed(request, run, after, with_graph_drafts=True)))


async def _events(feed: Feed) -> AsyncIterator[str]:
    def event(position: int, **data: Any) -> str:
        return sse.json_event(data, event_id=position)

    draft, status = "", None
    async for snapshot in feed.snapshots():
        said = [
            checkpoint
            for checkpoint in snapshot.checkpoints
            if not checkpoint.message.is_bookkeeping
        ]
        lines = [
            event(checkpoint.position, type="message", **MessageSerializer(checkpoint).data)
            for checkpoint in said
        ]
        if (written := snapshot.draft.get("text", "")) not in {draft, ""}:
            lines.append(event(snapshot.position, type="draft", text=written))
        if (now := (snapshot.run.status, snapshot.run.open_question)) != status:
            lines.append(
                event(snapshot.position, type="status", **RunSerializer(snapshot.run).data)
            )
        draft, status = written, now
        yield "".join(lines)
        if snapshot.run.finished_at:
            return
