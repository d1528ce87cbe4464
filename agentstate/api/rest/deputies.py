from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import members
from agentstate.accounts.models import KeyScope
from agentstate.api.base import Resource
from agentstate.approvals import deputies
from agentstate.approvals.models import Deputy


class DeputySerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    principal = serializers.CharField(read_only=True)
    deputy = serializers.CharField(max_length=150, help_text="A member's name.")
    starts_at = serializers.DateTimeField(required=False, help_text="By default, now.")
    ends_at = serializers.DateTimeField()


class Deputies(mixins.ListModelMixin, Resource):
    """Your deputies, and those whose deputy you are. An admin gets everyone's."""

    queryset = Deputy.objects.none()
    serializer_class = DeputySerializer
    filter_backends = []
    lookup_value_converter = "int"
    ordering = ("id",)
    admins_see_all = True
    key_scope = KeyScope.REVIEW

    def get_queryset(self) -> Any:
        return deputies.appointments()

    def create(self, request: Request) -> Response:
        wanted = self.body(DeputySerializer)
        deputy = members.named(wanted.pop("deputy"), field="deputy")
        return Response(DeputySerializer(deputies.name(deputy, by=self.member, **wanted)).data, 201)

    @extend_schema(responses={204: None})
    def destroy(self, request: Request, pk: int) -> Response:
        deputies.end(self.get_object(), by=self.member)
        return Response(status=204)
