from datetime import timedelta

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import customers, keys
from agentstate.api.base import Resource
from agentstate.core.refusals import Invalid
from agentstate.runtime.definitions import access

MAX_AGENTS = 50  # They are in the token, which has to fit in a header.


class NewToken(serializers.Serializer):
    external_id = serializers.CharField(trim_whitespace=False, help_text="Your id for the person.")
    agents = serializers.ListField(
        child=serializers.CharField(),
        max_length=MAX_AGENTS,
        allow_null=True,
        default=None,
        help_text="By default, those that an admin has opened to customers.",
    )
    ttl_seconds = serializers.IntegerField(min_value=1, max_value=24 * 3600, default=3600)


class Token(serializers.Serializer):
    token = serializers.CharField()
    expires_at = serializers.DateTimeField()
    user = serializers.CharField(help_text="Their name here, as in `members/NAME/erasure/`.")


class Tokens(Resource):
    @extend_schema(request=NewToken, responses={201: Token})
    def create(self, request: Request) -> Response:
        """For a service key: a bearer for one of your product's own users."""
        self.access.require_service_key()
        wanted = self.body(NewToken)
        if unknown := {*(wanted["agents"] or [])} - access.in_organisation(self.member).keys():
            raise Invalid(f"There is no agent called {min(unknown)!r} here.", field="agents")
        customer = customers.ensure(wanted["external_id"], by=self.member)
        lifetime = timedelta(seconds=wanted["ttl_seconds"])
        token, expires_at = keys.create_token(
            customer, agents=wanted["agents"], lifetime=lifetime, by=self.access
        )
        return Response({"token": token, "expires_at": expires_at, "user": str(customer)}, 201)
