from typing import Any

from django.conf import settings
from django.http import HttpResponse
from rest_framework.request import Request

from agentstate.accounts.models import KeyScope
from agentstate.api.base import Protocol
from agentstate.core import exact


class Scim(Protocol):
    key_scope = KeyScope.ADMIN
    for_customers = False
    holds_transaction = False

    def serve(self, request: Request, rest: str) -> HttpResponse:
        # These take half a second to import, and most installations never use them.
        from scim2_models import SCIMException
        from scim2_server.handler import ScimHandler
        from scim2_server.requests import ScimRequest

        from agentstate.api.scim.resources import PROVIDER
        from agentstate.api.scim.service import Service
        from agentstate.api.scim.storage import Storage

        self.member.require_admin()
        method, service = request.method or "", Service(PROVIDER)
        asked = ScimRequest(
            method,
            f"{settings.AGENTSTATE_URL}/scim/v2",
            f"/{rest}",
            request.query_params.dict(),
            request.headers,
            request.body,
        )
        storage = Storage(self.member, is_writing=method != "GET")
        try:
            answer = ScimHandler(service, storage).handle(asked)
        except SCIMException as error:
            answer = service.error_response(error)
        body: Any = "" if answer.body is None else exact.dumps(answer.body)
        return HttpResponse(body, status=answer.status, headers=answer.headers)

    get = post = put = patch = delete = serve
