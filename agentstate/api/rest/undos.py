"""Undos that are owed, under way or over."""

from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts.models import KeyScope
from agentstate.api.base import Resource
from agentstate.api.wire import Text
from agentstate.runtime.control import undos
from agentstate.runtime.models import Undo, UndoStatus


class UndoSerializer(serializers.ModelSerializer):
    call = serializers.UUIDField(source="call_id", help_text="The call that it reverses.")
    user = serializers.CharField(source="sender.username")
    run = serializers.UUIDField(source="run_id", allow_null=True, help_text="Its latest try.")
    detail = Text()

    class Meta:
        model = Undo
        fields = [
            *["call", "tool", "undo_tool", "user", "agent", "conversation", "status", "detail"],
            *["due_at", "needs_admin", "run", "finished_at"],
        ]


class UndoFilters(filters.FilterSet):
    status = filters.ChoiceFilter(choices=UndoStatus.choices)
    owed = filters.BooleanFilter("due_at", lookup_expr="isnull", exclude=True)
    user = filters.CharFilter("sender__username")

    class Meta:
        model = Undo
        fields = ["needs_admin"]


class UndoCancellation(serializers.Serializer):
    reason = Text()


class UndoPostponement(UndoCancellation):
    until = serializers.DateTimeField()


class Undos(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource):
    """Those in chats that you can read, by the id of their call. An admin gets all."""

    queryset = Undo.objects.select_related("sender")
    serializer_class = UndoSerializer
    filterset_class = UndoFilters
    ordering = ("-acted_at", "-call_id")
    lookup_url_kwarg = "id"
    admins_see_all = True
    key_scope = KeyScope.APPROVALS

    @extend_schema(request=UndoPostponement)
    @action(detail=True, methods=["post"])
    def postponement(self, request: Request, id: str) -> Response:
        undos.put_off(undo := self.get_object(), by=self.member, **self.body(UndoPostponement))
        return Response(UndoSerializer(undo).data)

    @extend_schema(request=UndoCancellation)
    @action(detail=True, methods=["post"])
    def cancellation(self, request: Request, id: str) -> Response:
        undos.cancel(undo := self.get_object(), by=self.member, **self.body(UndoCancellation))
        return Response(UndoSerializer(undo).data)
