from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from agentstate.accounts import keys
from agentstate.accounts.keys import Access
from agentstate.accounts.models import Member
from agentstate.http import throttling

USER_HEADER = "Agentstate-User"


class KeyAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate(self, request: Request) -> Any:
        self.user = request.headers.get(USER_HEADER, "")
        if key := request.headers.get("X-Api-Key"):  # As LangGraph's SDKs send it.
            return super().authenticate(request) or self.authenticate_credentials(key)
        return super().authenticate(request)

    def authenticate_credentials(self, key: str) -> tuple[Member, Access]:
        self.key = key
        if access := keys.access_of(key, self.user):
            throttling.count(access.member, access.max_requests)
            return access.member, access
        raise AuthenticationFailed("This API key is wrong, has expired or has been revoked.")


def credentials(request: Request) -> tuple[str, str]:
    """The request's API key and the user it acts for, so that a stream can check them
    again later."""
    admitted: Any = request.successful_authenticator
    return admitted.key, admitted.user


class KeyScheme(OpenApiAuthenticationExtension):
    target_class = KeyAuthentication
    name = "apiKey"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
