"""Schedules and inbound hooks."""

from datetime import datetime
from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.base import IDEMPOTENCY_KEY, Resource
from agentstate.api.rest.messages import ACCEPTED, accepted
from agentstate.api.wire import Text
from agentstate.conversations.models import Conversation
from agentstate.runtime.models import Delivery, Hook, Schedule, Tick
from agentstate.runtime.triggers import hooks, ownership, schedules


class Terms(serializers.Serializer):
    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """Refuse unknown fields: with a misspelt `timezone`, it would run at the wrong hour."""
        if unknown := self.initial_data.keys() - self.fields.keys():
            advice = f"There is no such field. Use {', '.join(self.fields)}."
            raise serializers.ValidationError({min(unknown): advice})
        return attrs


class LocalTime(serializers.DateTimeField):
    def __init__(self) -> None:
        note = "One time, in place of `cron`. With no offset, it is in `timezone`."
        super().__init__(required=False, allow_null=True, help_text=note)

    def enforce_timezone(self, value: datetime) -> datetime:
        return value


class NewSchedule(Terms):
    agent = serializers.CharField(max_length=64)
    content = Text(help_text="The message that each tick sends, in a new conversation.")
    cron = serializers.CharField(max_length=200, required=False, allow_blank=True)
    timezone = serializers.CharField(max_length=64, default="UTC")
    at = LocalTime()


class ScheduleChange(Terms):
    content = Text(required=False)
    cron = serializers.CharField(max_length=200, required=False, allow_blank=True)
    at = LocalTime()
    timezone = serializers.CharField(max_length=64, required=False)


class ScheduleSerializer(serializers.ModelSerializer):
    content = Text()

    class Meta:
        model = Schedule
        fields = ["id", "agent", "content", "cron", "timezone", "status", "detail", "next_at"]
        fields += ["at", "created_at"]


class TickSerializer(serializers.ModelSerializer):
    status = serializers.CharField(source="run.status", allow_null=True)
    conversation = serializers.UUIDField(source="run.conversation_id", allow_null=True)

    class Meta:
        model = Tick
        fields = ["due_at", "missed", "run", "status", "conversation", "created_at"]


class NewHook(Terms):
    agent = serializers.CharField(max_length=64)
    content = Text(default="", help_text="What the agent is to do with each payload.")
    event = Text(default="", help_text="Deliver an event of this name, and start no run.")
    conversation = serializers.UUIDField(
        required=False, help_text="For an event. Without it, each payload names one."
    )


class HookSerializer(serializers.ModelSerializer):
    url = serializers.CharField()
    content = Text()

    class Meta:
        model = Hook
        fields = ["id", "url", "agent", "content", "event", "conversation", "created_at"]


class HookWithSecret(HookSerializer):
    secret = serializers.SerializerMethodField(help_text="It is shown only this once.")

    class Meta(HookSerializer.Meta):
        fields = [*HookSerializer.Meta.fields, "secret"]

    def get_secret(self, hook: Hook) -> str:
        return str(self.context["secret"])


class DeliverySerializer(serializers.ModelSerializer):
    class Meta:
        model = Delivery
        fields = ["message_id", "run", "conversation", "created_at"]


class Triggers(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    filter_backends = []
    ordering = ("-created_at", "-id")

    def destroy(self, request: Request, pk: str) -> Response:
        ownership.delete(self.get_object(), by=self.member)
        return Response(status=204)

    def paged(self, rows: Any, shape: type[serializers.Serializer]) -> Response:
        return self.get_paginated_response(shape(self.paginate_queryset(rows), many=True).data)


class Schedules(Triggers):
    """Your own schedules."""

    queryset = Schedule.objects.all()
    serializer_class = ScheduleSerializer

    @extend_schema(
        request=NewSchedule, responses={201: ScheduleSerializer}, parameters=[IDEMPOTENCY_KEY]
    )
    def create(self, request: Request) -> Response:
        made = schedules.create(by=self.member, key=self.idempotency_key, **self.body(NewSchedule))
        return Response(ScheduleSerializer(made).data, status=201)

    @extend_schema(request=ScheduleChange)
    def partial_update(self, request: Request, pk: str) -> Response:
        schedules.change(self.get_object(), by=self.member, **self.body(ScheduleChange))
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, pk: str) -> Response:
        schedules.pause(self.get_object(), by=self.member)
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, pk: str) -> Response:
        schedules.resume(self.get_object(), by=self.member)
        return self.retrieve(request)

    @extend_schema(request=None, responses=ACCEPTED)
    @action(detail=True, methods=["post"])
    def run(self, request: Request, pk: str) -> Response:
        """Run the schedule now, in addition to its regular times."""
        return accepted(schedules.run_now(self.get_object(), by=self.member))

    @extend_schema(responses=TickSerializer(many=True))
    @action(detail=True, ordering=("-id",))
    def history(self, request: Request, pk: str) -> Response:
        return self.paged(self.get_object().ticks.select_related("run"), TickSerializer)


class Hooks(Triggers):
    """Your own inbound hooks."""

    queryset = Hook.objects.all()
    serializer_class = HookSerializer

    @extend_schema(request=NewHook, responses={201: HookWithSecret})
    def create(self, request: Request) -> Response:
        wanted = self.body(NewHook)
        if "conversation" in wanted:
            wanted["conversation"] = get_object_or_404(Conversation, pk=wanted["conversation"])
        hook, secret = hooks.create(by=self.member, **wanted)
        return Response(HookWithSecret(hook, context={"secret": secret}).data, status=201)

    @extend_schema(request=None, responses=HookWithSecret)
    @action(detail=True, methods=["post"])
    def secret(self, request: Request, pk: str) -> Response:
        """Replace its secret. The old one stops working at once."""
        secret = hooks.replace_secret(hook := self.get_object(), by=self.member)
        return Response(HookWithSecret(hook, context={"secret": secret}).data)

    @extend_schema(responses=DeliverySerializer(many=True))
    @action(detail=True, ordering=("-id",))
    def history(self, request: Request, pk: str) -> Response:
        return self.paged(self.get_object().deliveries.all(), DeliverySerializer)
