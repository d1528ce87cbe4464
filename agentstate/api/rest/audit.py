from contextlib import AbstractContextManager

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import scope
from agentstate.accounts.models import KeyScope
from agentstate.api.base import Resource, row_id
from agentstate.api.wire import Document
from agentstate.audit.export import described
from agentstate.audit.models import Event
from agentstate.http.audit_query import QueryForm


class EventSerializer(serializers.ModelSerializer):
    """An event of the audit record."""

    actor = serializers.CharField(allow_null=True)
    user = serializers.CharField(allow_null=True)
    content = Document()
    sequel = Document(required=False, help_text="The event that ended an unknown outcome.")

    class Meta:
        model = Event
        exclude = ["organisation", "content_digest"]


class EventPage(serializers.Serializer):
    cursor = row_id(required=False)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)


class Events(Resource):
    """The audit record, newest first. For admins and auditors."""

    serializer_class = EventSerializer
    filter_backends = []
    key_scope = KeyScope.ADMIN

    def scope(self) -> AbstractContextManager[None]:
        self.member.require_audit_reader()
        return scope.of_organisation(self.member.organisation_id)

    @extend_schema(parameters=[EventPage, *map(OpenApiParameter, QueryForm.base_fields)])
    def list(self, request: Request) -> Response:
        form = QueryForm(request.query_params, self.member.organisation_id)
        if not form.is_valid():
            raise serializers.ValidationError({name: [*said] for name, said in form.errors.items()})
        wanted = self.query(EventPage)
        after = get_object_or_404(Event, pk=wanted["cursor"]) if "cursor" in wanted else None
        found = form.query().page(wanted["limit"] + 1, after=after)
        events = [described(event) for event in found[: wanted["limit"]]]
        return self.page(events, **({"cursor": events[-1]["id"]} if found[len(events) :] else {}))
