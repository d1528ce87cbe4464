from collections.abc import Collection
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar, cast
from uuid import UUID

from django.http import Http404
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, views, viewsets
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from agentstate.accounts import scope
from agentstate.accounts.keys import Access
from agentstate.accounts.models import KeyScope, Member
from agentstate.conversations.visibility import Visibility
from agentstate.core.refusals import Invalid
from agentstate.http import errors
from agentstate.runtime.definitions import access as agent_access

T = TypeVar("T")

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", location="header", description="Sending it twice makes one."
)

FILE = {(200, "*/*"): bytes}


class Upload(serializers.Serializer):
    file = serializers.FileField(allow_empty_file=True)


class Route(views.APIView):
    """A view that runs in the scope of the key's holder, so no query can return others' rows."""

    admins_see_all = False
    holds_transaction = True
    key_scope = KeyScope.CONVERSATIONS
    for_customers: bool | Collection[str] = False  # Or the actions that they may take.

    @property
    def access(self) -> Access:
        return cast(Access, self.request.auth)

    @property
    def member(self) -> Member:
        return cast(Member, self.request.user)

    @property
    def idempotency_key(self) -> str:
        key = self.request.headers.get("Idempotency-Key", "")
        if len(key) > 255 or not key.isprintable():
            raise Invalid("An Idempotency-Key is up to 255 printable characters.")
        return key

    def scope(self) -> AbstractContextManager[None]:
        if self.admins_see_all and self.member.is_admin:
            return scope.of_organisation(self.member.organisation_id)
        return scope.of_member(self.member)

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as self.transaction:
            return super().dispatch(request, *args, **kwargs)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        self.check_key()
        self.check_customer()
        if request.method not in SAFE_METHODS:
            self.member.refuse_auditor()
        if self.holds_transaction:
            self.transaction.enter_context(self.scope())

    def check_key(self) -> None:
        self.access.require(self.key_scope)

    def check_customer(self) -> None:
        allowed = self.for_customers
        if not (allowed is True or getattr(self, "action", None) in (allowed or ())):
            self.member.refuse_customer("use this route")

    def visibility(self, conversation_id: UUID) -> Visibility:
        return agent_access.visibility(self.member, conversation_id)

    def found(self, thing: T | None, name: Any = "that") -> T:
        if thing is None:
            raise Http404(f"Nothing called '{name}' was found.")
        return thing

    def body(self, shape: type[serializers.Serializer]) -> dict[str, Any]:
        return self._valid(shape(data=self.request.data))

    def query(self, shape: type[serializers.Serializer]) -> dict[str, Any]:
        return self._valid(shape(data=self.request.query_params))

    def page(self, results: Any, **following: Any) -> Response:
        """Answer with a page of results. `following` is the query of the next page, if any."""
        link = self.request.build_absolute_uri()
        for name, value in following.items():
            link = replace_query_param(link, name, value)
        return Response({"results": results, "next": link if following else None})

    @staticmethod
    def _valid(serializer: serializers.Serializer) -> dict[str, Any]:
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)


@extend_schema(exclude=True)
class Protocol(Route):
    """A view of a third party's protocol. Its errors have that protocol's format."""

    for_customers = True

    def handle_exception(self, error: Exception) -> Response:
        response = super().handle_exception(error)
        sentence = str(error) if isinstance(error, Http404) else response.data["detail"]
        field = next(iter(response.data.get("fields", [])), None)
        response.data = errors.body(self.request.path, response.status_code, sentence, field)
        return response


class Resource(Route, viewsets.GenericViewSet):
    lookup_value_converter = "uuid"


def row_id(**options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=2**63 - 1, **options)
