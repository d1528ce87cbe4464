"""Turns refusals and failures into HTTP statuses, headers and bodies."""

from http import HTTPStatus
from typing import Any

from agentstate.core.refusals import Conflict, NotAllowed, Refused
from agentstate.http.throttling import TooMany

PROTOCOLS = ("/v1/", "/ag-ui/", "/langgraph/", "/scim/")  # Their errors are never pages.
OUTAGE = "The database is not available. Nothing is lost; try again in a moment."
DISK_FULL = "The server's disk is full, so nothing more can be stored. Try again later."

_STATUSES = {NotAllowed: 403, Conflict: 409, TooMany: 429}
_SCIM_ERROR = "urn:ietf:params:scim:api:messages:2.0:Error"
_OPENAI_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_OPENAI_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "server_error",
    502: "server_error",
    503: "server_error",
}


def status_of(refusal: Refused) -> int:
    return next((code for kind, code in _STATUSES.items() if isinstance(refusal, kind)), 400)


def headers_of(refusal: Refused) -> dict[str, str]:
    return {"Retry-After": str(refusal.wait)} if isinstance(refusal, TooMany) else {}


def body(path: str, status: int, sentence: str, field: str | None = None) -> dict[str, Any]:
    """An error's JSON, in the shape of the protocol at this path."""
    if path.startswith("/ag-ui/"):
        return {"type": "RUN_ERROR", "message": sentence, "code": HTTPStatus(status).name}
    if path.startswith("/scim/"):
        return {"schemas": [_SCIM_ERROR], "status": str(status), "detail": sentence}
    if not path.startswith("/v1/"):
        return {"detail": sentence}
    kind, code = _OPENAI_TYPES.get(status, "invalid_request_error"), _OPENAI_CODES.get(status)
    return {"error": {"message": sentence, "type": kind, "param": field, "code": code}}
