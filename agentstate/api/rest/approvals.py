import time
from typing import Any

from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import grants, members, scope
from agentstate.accounts.models import KeyScope
from agentstate.api.base import IDEMPOTENCY_KEY, Resource
from agentstate.api.rest.approval_shapes import (
    ApprovalDetailSerializer,
    ApprovalSerializer,
    ApprovalWithSources,
    Check,
    Comment,
    Decision,
    Edit,
    NewApproval,
    PassingOn,
    Reassignment,
    Report,
    Wait,
    approval_from,
)
from agentstate.approvals import decisions, deputies, lifecycle, standing
from agentstate.approvals.models import (
    ApprovalRequest,
    Status,
)
from agentstate.conversations import thread_store
from agentstate.runtime.calls import gates
from agentstate.runtime.frontends import pauses


class ApprovalFilters(filters.FilterSet):
    queue = filters.CharFilter("queue__name")
    requester = filters.CharFilter("requester__username")
    conversation = filters.UUIDFilter()
    run = filters.UUIDFilter("run_id")
    standing_approval = filters.UUIDFilter("standing")
    to_check = filters.BooleanFilter(
        method="filter_to_check", label="Only those that wait for your spot check."
    )

    def filter_to_check(self, requests: Any, name: str, is_wanted: bool) -> Any:
        return (
            requests.filter(pk__in=standing.to_check(self.request.user)) if is_wanted else requests
        )

    class Meta:
        model = ApprovalRequest
        fields = ["status", "tool", "agent"]


@extend_schema(responses=ApprovalDetailSerializer)
class Approvals(mixins.ListModelMixin, Resource):
    """Your own requests and those in your queues. An admin gets all of them."""

    queryset = ApprovalRequest.objects.select_related("requester", "queue")
    serializer_class = ApprovalSerializer
    filterset_class = ApprovalFilters
    ordering = ("created_at", "id")
    admins_see_all = True
    key_scope = KeyScope.APPROVALS
    for_customers = ["list", "retrieve", "decision", "withdrawal"]

    def get_queryset(self) -> Any:
        found = super().get_queryset()
        return (
            found if KeyScope.REVIEW in self.access.scopes else found.filter(requester=self.member)
        )

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "member": self.member}

    def check_key(self) -> None:
        if KeyScope.REVIEW not in self.access.scopes or self.action == "create":
            super().check_key()

    @extend_schema(responses=ApprovalSerializer(many=True))
    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return super().list(request)

    @extend_schema(
        request=NewApproval, responses={201: ApprovalDetailSerializer}, parameters=[IDEMPOTENCY_KEY]
    )
    def create(self, request: Request) -> Response:
        wanted = self.body(NewApproval)
        action = {
            name: wanted.pop(name, None)
            for name in ["tool", "arguments", "reason", "schema", "agent"]
        }
        if "thread" in wanted:
            action |= thread_store.place_of(self.member, wanted.pop("thread"))
        terms = approval_from(wanted)
        filed = lifecycle.file_from_outside(
            self.member, approval=terms, key=self.idempotency_key, **action
        )
        return self._show(filed, status=201)

    @extend_schema(parameters=[Wait], responses=ApprovalWithSources)
    def retrieve(self, request: Request, pk: str) -> Response:
        deadline = time.monotonic() + self.query(Wait)["wait"]
        while (found := self.get_object()).is_pending and time.monotonic() < deadline:
            self.transaction.close()  # The wait holds no connection.
            time.sleep(0.25)
            self.transaction.enter_context(self.scope())
        return self._show(found, shape=ApprovalWithSources)

    @extend_schema(request=Decision)
    @action(detail=True, methods=["post"])
    def decision(self, request: Request, pk: str) -> Response:
        found, wanted = self.get_object(), self.body(Decision)
        pauses.require_agent_of(found, self.member)
        decisions.DECISIONS[wanted.pop("decision")](found, by=self.member, **wanted)
        return self._show(found)

    @extend_schema(request=Comment)
    @action(detail=True, methods=["post"])
    def retraction(self, request: Request, pk: str) -> Response:
        """Take your vote back, while the request is pending."""
        decisions.retract(found := self.get_object(), by=self.member, **self.body(Comment))
        return self._show(found)

    @extend_schema(request=Edit)
    @action(detail=True, methods=["post"])
    def edit(self, request: Request, pk: str) -> Response:
        gates.edit(found := self.get_object(), by=self.member, **self.body(Edit))
        return self._show(found)

    @extend_schema(request=Comment)
    @action(detail=True, methods=["post"])
    def comments(self, request: Request, pk: str) -> Response:
        found = self.get_object()
        decisions.add_comment(found, self.body(Comment)["comment"], by=self.member)
        return self._show(found)

    @extend_schema(request=Comment)
    @action(detail=True, methods=["post"])
    def withdrawal(self, request: Request, pk: str) -> Response:
        lifecycle.withdraw(found := self.get_object(), by=self.member, **self.body(Comment))
        return self._show(found)

    @extend_schema(request=PassingOn)
    @action(detail=True, methods=["post"])
    def handover(self, request: Request, pk: str) -> Response:
        """Pass the request on to a member, who then decides it for you."""
        found, wanted = self.get_object(), self.body(PassingOn)
        deputies.pass_on(
            found, members.named(wanted.pop("to"), field="to"), by=self.member, **wanted
        )
        return self._show(found)

    @extend_schema(request=Reassignment)
    @action(detail=True, methods=["post"])
    def reassignment(self, request: Request, pk: str) -> Response:
        """For admins: name those who decide the request, in place of its queue or its names."""
        found, wanted = self.get_object(), self.body(Reassignment)
        deputies.reassign(found, [*map(grants.named, wanted.pop("to"))], by=self.member, **wanted)
        return self._show(found)

    @extend_schema(request=Check)
    @action(detail=True, methods=["post"], url_path="spot-check")
    def spot_check(self, request: Request, pk: str) -> Response:
        """Judge what a standing approval has approved. An objection suspends it."""
        standing.check_use(found := self.get_object(), by=self.member, **self.body(Check))
        return self._show(found)

    @extend_schema(request=Report)
    @action(detail=True, methods=["post"])
    def outcome(self, request: Request, pk: str) -> Response:
        found, wanted = self.get_object(), self.body(Report)
        lifecycle.report(found, Status(wanted.pop("outcome")), by=self.member, **wanted)
        return self._show(found)

    def _show(
        self,
        found: ApprovalRequest,
        status: int = 200,
        shape: type[ApprovalDetailSerializer] = ApprovalDetailSerializer,
    ) -> Response:
        # Whoever has just moved it to a queue that is not theirs still gets their answer.
        with scope.of_organisation(found.organisation_id):
            shown = shape(found, context={"member": self.member}).data
        return Response(shown, status=status)
