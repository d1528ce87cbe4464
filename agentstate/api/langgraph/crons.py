"""Crons are schedules: each sends one message, in a new chat."""

from uuid import UUID

from django.db import transaction
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.langgraph import base, messages
from agentstate.api.langgraph.base import LangGraph, choice, document
from agentstate.api.wire import Text
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.runtime.frontends import assistants
from agentstate.runtime.models import Schedule
from agentstate.runtime.triggers import ownership, schedules


class CronChanges(serializers.Serializer):
    schedule = serializers.CharField(max_length=200, required=False)
    timezone = serializers.CharField(required=False)
    input = document(default=serializers.empty)
    enabled = serializers.BooleanField(required=False)
    on_run_completed = choice("keep")
    multitask_strategy = choice("enqueue")


class NewCron(CronChanges):
    assistant_id = Text()
    schedule = serializers.CharField(max_length=200)
    input = document()


class CronSearch(base.SearchFields):
    assistant_id = Text(required=False)
    enabled = serializers.BooleanField(required=False)
    sort_by = choice("created_at", "updated_at", "cron_id", "assistant_id", "next_run_date")


def _shown(schedule: Schedule) -> Json:
    assistant = assistants.key_of(schedule.agent)
    given = {"messages": [{"role": "user", "content": schedule.content}]}
    return {
        "cron_id": schedule.pk,
        "assistant_id": assistant,
        "schedule": schedule.cron,
        "timezone": schedule.timezone,
        "enabled": schedule.status == Schedule.Status.ACTIVE,
        "next_run_date": schedule.next_at,
        "payload": {"assistant_id": assistant, "input": given},
        "on_run_completed": "keep",
        "metadata": {},
        **dict.fromkeys(["created_at", "updated_at"], schedule.created_at),
        **dict.fromkeys(["thread_id", "end_time", "user_id"]),
    }


def _content(given: Json) -> str:
    said = messages.transcript(given.get("messages"), "input.messages").everything
    if given.keys() != {"messages"} or len(said) != 1 or not said[0].is_from_user or said[0].files:
        raise Invalid("An 'input' other than the text of one user's message is not supported.")
    return said[0].text


class CronRoute(LangGraph):
    for_customers = False

    def schedule(self, pk: UUID) -> Schedule:
        return self.found(self.member.schedules.filter(pk=pk, at=None).first(), pk)

    def shown(self, schedule: Schedule, wanted: Json) -> Response:
        if "enabled" in wanted:
            (schedules.resume if wanted["enabled"] else schedules.pause)(schedule, by=self.member)
        return Response(_shown(schedule))

    def matching(self, wanted: Json) -> list[Json]:
        own = self.member.schedules.filter(at=None)
        if "assistant_id" in wanted:
            own = own.filter(agent=self.assistant(wanted["assistant_id"]).settings["graph_id"])
        asked = {name: wanted[name] for name in ("enabled", "metadata") if name in wanted}
        return [cron for cron in map(_shown, own) if base.contains(cron, asked)]


class Crons(CronRoute):
    @transaction.atomic
    def post(self, request: Request) -> Response:
        wanted = self.body(NewCron)
        settings = self.assistant(wanted["assistant_id"]).settings
        if settings["context"] or settings["config"].get("configurable"):
            raise Invalid("A cron for an assistant with a context is not supported.")
        schedule = schedules.create(
            agent=settings["graph_id"],
            content=_content(wanted["input"]),
            cron=wanted["schedule"],
            timezone=wanted.get("timezone", "UTC"),
            by=self.member,
            key=self.idempotency_key,
        )
        return self.shown(schedule, wanted)


class OneCron(CronRoute):
    @transaction.atomic
    def patch(self, request: Request, cron: UUID) -> Response:
        schedule, wanted = self.schedule(cron), self.body(CronChanges)
        changes = {"cron": wanted.get("schedule"), "timezone": wanted.get("timezone")}
        changes["content"] = _content(wanted["input"]) if "input" in wanted else None
        if given := {name: value for name, value in changes.items() if value is not None}:
            schedules.change(schedule, by=self.member, **given)
        return self.shown(schedule, wanted)

    def delete(self, request: Request, cron: UUID) -> Response:
        ownership.delete(self.schedule(cron), by=self.member)
        return Response(status=204)


class SearchCrons(CronRoute):
    def post(self, request: Request) -> Response:
        return self.listed(self.matching(wanted := self.body(CronSearch)), wanted)


class CountCrons(CronRoute):
    def post(self, request: Request) -> Response:
        return Response(len(self.matching(self.body(CronSearch))))
