from contextlib import AbstractContextManager, ExitStack
from typing import Any, cast

from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from accounts import scope
from accounts.errors import Invalid
from accounts.models import Member

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", location="header", description="Sending it twice makes one."
)

FILE = {(200, "application/octet-stream"): bytes}


class Upload(serializers.Serializer):
    file = serializers.FileField(allow_empty_file=True)


class Resource(viewsets.GenericViewSet):
    """Runs in the scope of the key's holder, so a query that forgets its filter shows no more."""

    lookup_value_converter = "uuid"
    admins_see_all = False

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
        self.transaction.enter_context(self.scope())

    def body(self, shape: type[serializers.Serializer]) -> dict[str, Any]:
        return self._valid(shape(data=self.request.data))

    def query(self, shape: type[serializers.Serializer]) -> dict[str, Any]:
        return self._valid(shape(data=self.request.query_params))

    def page(self, results: Any, **following: Any) -> Response:
        """A list with a cursor of its own making; with none given, its last page."""
        link = self.request.build_absolute_uri()
        for name, value in following.items():
            link = replace_query_param(link, name, value)
        return Response({"results": results, "next": link if following else None})

    @staticmethod
    def _valid(serializer: serializers.Serializer) -> dict[str, Any]:
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)


def row_id(**options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=2**63 - 1, **options)
