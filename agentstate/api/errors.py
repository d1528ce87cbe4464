"""Errors in one shape: `{detail, fields?}`."""

from typing import Any

from django.core.exceptions import ValidationError as BadValue
from rest_framework import exceptions, views
from rest_framework.response import Response

from agentstate.core.refusals import Invalid, Refused
from agentstate.http.errors import headers_of, status_of


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, Refused):
        body: dict[str, Any] = {"detail": str(error)}
        if isinstance(error, Invalid) and error.field:
            body["fields"] = {error.field: [str(error)]}
        return Response(body, status=status_of(error), headers=headers_of(error))
    if isinstance(error, BadValue):  # Django's, from a value that a query could not take.
        error = exceptions.ParseError(" ".join(error.messages))
    response = views.exception_handler(error, context)
    if response and isinstance(error, exceptions.ValidationError):
        fields = response.data if isinstance(response.data, dict) else {"body": response.data}
        said = [f"{name}: {' '.join(map(str, problems))}" for name, problems in fields.items()]
        response.data = {"detail": " ".join(said), "fields": fields}
    return response


def describe_errors(result: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
    """Add the error responses to every operation of the OpenAPI schema."""
    result["components"]["schemas"]["Error"] = {
        "type": "object",
        "properties": {"detail": {"type": "string"}, "fields": {"type": "object"}},
        "required": ["detail"],
    }
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    meanings = {"4XX": "Refused; `detail` says why.", "503": "The database is away. Try again."}
    for operations in result["paths"].values():
        for operation in operations.values():
            for status, meaning in meanings.items():
                operation["responses"][status] = {"description": meaning, "content": content}
    return result
