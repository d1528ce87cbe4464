"""Data coming in and going out: imports, retention, a person's download and their erasure."""

from datetime import timedelta
from typing import Any

from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import keys, members, scope
from agentstate.accounts.models import KeyScope, Member, Role
from agentstate.api.base import FILE, Resource, Upload
from agentstate.api.rest.conversations import Hold
from agentstate.conversations.importing import imports
from agentstate.conversations.models import Import, Retention
from agentstate.http import downloads
from agentstate.runtime.control import undos
from agentstate.runtime.privacy import erasure, retention


class ImportSerializer(serializers.ModelSerializer):
    problems = serializers.ListField(child=serializers.CharField())
    notes = serializers.ListField(child=serializers.CharField(), help_text="What was left out.")

    class Meta:
        model = Import
        exclude = ["organisation", "owner", "job"]


class Imports(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    queryset = Import.objects.all()
    serializer_class = ImportSerializer
    parser_classes = [MultiPartParser]
    ordering = ("-created_at", "-id")

    @extend_schema(request=Upload, responses={202: ImportSerializer})
    def create(self, request: Request) -> Response:
        job = imports.queue(self.body(Upload)["file"], by=self.member)
        return Response(ImportSerializer(job).data, status=202)


class Seconds(serializers.IntegerField):
    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=1, max_value=10**9, **options)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        seconds = super().run_validation(data)
        return seconds and timedelta(seconds=seconds)

    def to_representation(self, value: Any) -> int:
        return int(value.total_seconds())


class RetentionSerializer(serializers.Serializer):
    cold_after_seconds = Seconds(source="cold_after", allow_null=True, default=None)
    delete_after_seconds = Seconds(source="delete_after", allow_null=True, default=None)
    ephemeral_for_seconds = Seconds(source="ephemeral_for", default=24 * 3600)
    quotes_for_seconds = Seconds(
        source="quotes_for",
        required=False,
        help_text="How long the record keeps a deleted chat's calls. Left out, it stays as it is.",
    )


class Affected(serializers.Serializer):
    count = serializers.IntegerField()
    conversations = serializers.ListField(child=serializers.UUIDField(), help_text="The first 100.")


class DryRun(serializers.Serializer):
    to_freeze, to_delete, kept = Affected(), Affected(), Affected()


class Organisation(Resource):
    """For admins."""

    admins_see_all = True
    key_scope = KeyScope.ADMIN
    serializer_class = RetentionSerializer

    @action(detail=False)
    def retention(self, request: Request) -> Response:
        self.member.require_admin()
        return Response(RetentionSerializer(Retention.of(self.member.organisation_id)).data)

    @retention.mapping.put
    def set_retention(self, request: Request) -> Response:
        policy = retention.set_policy(by=self.member, **self.body(RetentionSerializer))
        return Response(RetentionSerializer(policy).data)

    @extend_schema(responses=DryRun)
    @action(detail=False, methods=["post"], url_path="retention/dry-run")
    def dry_run(self, request: Request) -> Response:
        plan = retention.plan(retention.propose(by=self.member, **self.body(RetentionSerializer)))
        listed = {
            name: {
                "count": due.count(),
                "conversations": [conversation.pk for conversation in due[:100]],
            }
            for name, due in vars(plan).items()
        }
        return Response(listed)


class NewMember(serializers.Serializer):
    name = serializers.CharField(max_length=150)
    role = serializers.ChoiceField(Role.choices, default=Role.USER)
    email = serializers.EmailField(default="", allow_blank=True)
    manager = serializers.CharField(max_length=150, required=False, help_text="A member's name.")


class Removal(serializers.Serializer):
    undo = serializers.BooleanField(default=False, help_text="Run the undos owed for them now.")


class Members(Resource):
    queryset = Member.objects.all()
    filter_backends = []
    lookup_field, lookup_value_converter = "username", "str"
    for_customers = ["data"]
    key_scope = KeyScope.ADMIN

    def check_key(self) -> None:
        for needed in keys.PERSONAL if self.action == "data" else [self.key_scope]:
            self.access.require(needed)

    @extend_schema(request=NewMember, responses={201: NewMember})
    def create(self, request: Request) -> Response:
        """A member with no password, such as an end user for a service key to act for."""
        wanted = self.body(NewMember)
        terms, name = dict(wanted), wanted.get("manager")
        terms["manager"] = members.named(name, field="manager") if name else None
        members.add_member(self.member.organisation, password=None, by=self.member, **terms)
        return Response(wanted, status=201)

    @extend_schema(request=Removal, responses={204: None})
    @action(detail=True, methods=["post"])
    def removal(self, request: Request, username: str) -> Response:
        self.member.require_admin()
        with scope.of_organisation(self.member.organisation_id):
            members.remove(member := self.get_object(), by=self.member)
            if self.body(Removal)["undo"]:
                undos.run_owed_now(member, by=self.member)
        return Response(status=204)

    @extend_schema(responses=FILE)
    @action(detail=False, url_path="me/data")
    def data(self, request: Request) -> HttpResponseBase:
        return downloads.own_data(self.member)

    @extend_schema(request=Hold, responses=Hold)
    @action(detail=True, methods=["post"])
    def hold(self, request: Request, username: str) -> Response:
        self.member.require_admin()
        member, wanted = self.get_object(), self.body(Hold)
        retention.set_hold(member, wanted["held"], by=self.member)
        return Response(wanted)

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def erasure(self, request: Request, username: str) -> Response:
        erasure.erase(self.get_object(), by=self.member)
        return Response(status=204)
