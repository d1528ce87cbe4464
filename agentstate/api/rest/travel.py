"""A conversation's tree: branches, checkpoints, and going back to one."""

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts.models import KeyScope
from agentstate.api.base import IDEMPOTENCY_KEY, row_id
from agentstate.api.rest import shapes
from agentstate.api.rest.conversations import InConversation
from agentstate.api.rest.messages import ACCEPTED, accepted
from agentstate.api.rest.shapes import BranchDetailSerializer, BranchSerializer
from agentstate.api.wire import Document, Text
from agentstate.conversations import branches, history, states
from agentstate.conversations.models import Checkpoint
from agentstate.memory import recollections
from agentstate.runtime.control import travel

BRANCH, CHECKPOINT = "branches/<int:number>", "checkpoints/<int:checkpoint>"


class BranchName(serializers.Serializer):
    name = Text(max_length=100, default="")


class NewState(serializers.Serializer):
    state = Document(required=False, max_length=states.MAX_SIZE)


class NewBranch(BranchName, NewState):
    checkpoint = row_id()


class NewContent(serializers.Serializer):
    content = Text()
    undo = serializers.ListField(
        child=serializers.UUIDField(),
        default=list,
        help_text="Calls to undo before it is answered.",
    )


class Comparison(serializers.Serializer):
    shared = serializers.IntegerField(help_text="The last position that both paths have.")
    state = serializers.ListField(child=Document(), help_text="How their latest states differ.")


class Travel(InConversation):
    ordering = ("number",)
    for_customers = ["branches", "rename", "switch", "resend", "regenerate"]

    @extend_schema(responses=BranchSerializer(many=True))
    @action(detail=True)
    def branches(self, request: Request, pk: str) -> Response:
        listed = self.get_object().own_branches.select_related("parent")
        page = self.paginate_queryset(listed.defer("ancestry", "parent__ancestry"))
        return self.get_paginated_response(BranchSerializer(page, many=True).data)

    @extend_schema(request=NewBranch, responses={201: BranchDetailSerializer})
    @branches.mapping.post
    def fork(self, request: Request, pk: str) -> Response:
        conversation, wanted = self.get_object(), self.body(NewBranch)
        branch = branches.fork(conversation, wanted.pop("checkpoint"), by=self.member, **wanted)
        return Response(BranchDetailSerializer(branch).data, status=201)

    @extend_schema(responses=BranchDetailSerializer)
    @action(detail=True, url_path=BRANCH)
    def branch(self, request: Request, pk: str, number: int) -> Response:
        return Response(BranchDetailSerializer(self.branch_numbered(number)).data)

    @extend_schema(request=BranchName, responses=BranchSerializer)
    @branch.mapping.patch
    def rename(self, request: Request, pk: str, number: int) -> Response:
        branch = self.branch_numbered(number)
        branches.rename(branch, self.body(BranchName)["name"], by=self.member)
        return Response(BranchSerializer(branch).data)

    @extend_schema(request=None, responses=BranchSerializer)
    @action(detail=True, methods=["post"], url_path=f"{BRANCH}/switch")
    def switch(self, request: Request, pk: str, number: int) -> Response:
        branches.switch(branch := self.branch_numbered(number), by=self.member)
        return Response(BranchSerializer(branch).data)

    @extend_schema(responses=Comparison)
    @action(detail=True, url_path=f"{BRANCH}/against/<int:other>")
    def compare(self, request: Request, pk: str, number: int, other: int) -> Response:
        pair = self.branch_numbered(number), self.branch_numbered(other)
        difference = states.difference(*map(history.latest_state, pair))
        return Response(
            {"shared": branches.shared_length(*pair), "state": shapes.changes(difference)}
        )

    @extend_schema(responses=shapes.CheckpointSerializer)
    @action(detail=True, url_path=CHECKPOINT)
    def checkpoint(self, request: Request, pk: str, checkpoint: int) -> Response:
        here = Checkpoint.objects.filter(branch__conversation=self.conversation())
        found = get_object_or_404(here, pk=checkpoint)
        may_see = KeyScope.MEMORY in self.access.scopes
        given = recollections.given_to([found], self.member).get(found.pk, []) if may_see else []
        return Response(shapes.CheckpointSerializer(found, context={"recalled": given}).data)

    @extend_schema(request=NewContent, responses=ACCEPTED, parameters=[IDEMPOTENCY_KEY])
    @action(detail=True, methods=["post"], url_path=f"{CHECKPOINT}/resend")
    def resend(self, request: Request, pk: str, checkpoint: int) -> Response:
        conversation, wanted = self.get_object(), self.body(NewContent)
        key = self.idempotency_key
        return accepted(travel.resend(conversation, checkpoint, by=self.member, key=key, **wanted))

    @extend_schema(request=None, responses=ACCEPTED, parameters=[IDEMPOTENCY_KEY])
    @action(detail=True, methods=["post"], url_path=f"{CHECKPOINT}/regenerate")
    def regenerate(self, request: Request, pk: str, checkpoint: int) -> Response:
        conversation, key = self.get_object(), self.idempotency_key
        return accepted(travel.regenerate(conversation, checkpoint, by=self.member, key=key))

    @extend_schema(request=NewState, responses=ACCEPTED, parameters=[IDEMPOTENCY_KEY])
    @action(detail=True, methods=["post"], url_path=f"{CHECKPOINT}/resume")
    def resume(self, request: Request, pk: str, checkpoint: int) -> Response:
        conversation, wanted = self.get_object(), self.body(NewState)
        key = self.idempotency_key
        return accepted(travel.resume(conversation, checkpoint, by=self.member, key=key, **wanted))
