"""How much of a request's body is read. Django spools one to disk before it checks anything."""

import io
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.middleware import SessionMiddleware
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse
from django.urls import reverse

from agentstate.accounts import keys, scope
from agentstate.api.authentication import USER_HEADER
from agentstate.conversations import artifacts
from agentstate.conversations.importing import files
from agentstate.core.database import OUTAGES
from agentstate.core.refusals import Refused
from agentstate.http import errors, mcp_clients
from agentstate.http.thread_pool import in_thread

_FOR_HOOKS = 2 * 2**20  # Their signature can be checked only once the body is here.


def limit_for(path: str) -> int:
    if _is_import(path):
        return files.MAX_FILE
    if path.startswith("/hooks/"):
        return _FOR_HOOKS
    is_api = path.startswith(("/api/", "/mcp", *errors.PROTOCOLS))
    is_json = is_api and not path.endswith(("/artifacts/", "/documents/"))
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE + (0 if is_json else artifacts.MAX_SIZE)


def guarded(request: Any, receive: Any) -> Any:
    """Cut off a request's body at its size limit, since it may not have stated its length.

    An unauthenticated body is cut off before it would go to disk. The view then refuses it as
    usual.
    """
    limit, in_memory, size = limit_for(request["path"]), settings.FILE_UPLOAD_MAX_MEMORY_SIZE, 0
    is_cut = False

    async def counted() -> Any:
        nonlocal size, is_cut
        message = await receive()
        while is_cut and message["type"] == "http.request":
            message = await receive()
        before, size = size, size + len(message.get("body", b""))
        if size > limit:
            return {"type": "http.disconnect"}
        if before <= in_memory < size and not await in_thread(_may_upload, request):
            is_cut = True
            return {"type": "http.request"}
        return message

    return counted


def _is_import(path: str) -> bool:
    return path in {reverse("imports"), "/api/v1/imports/"}


def _may_upload(asgi_scope: Any) -> bool:
    request = ASGIRequest(asgi_scope, io.BytesIO())
    headers = request.headers
    key = headers.get("Authorization", "").partition(" ")[2].strip() or headers.get("X-Api-Key")
    try:
        if key and (access := keys.access_of(key, headers.get(USER_HEADER, ""))):
            return not (access.member.is_customer and _is_import(request.path))
        toolbox = mcp_clients.toolbox_at(settings.AGENTSTATE_URL + request.path)
        if key and toolbox and mcp_clients.holder_of(key, toolbox):
            return True
        SessionMiddleware(lambda request: HttpResponse()).process_request(request)
        with scope.everywhere():
            return auth.get_user(request).is_authenticated
    except (Refused, *OUTAGES):
        return False
