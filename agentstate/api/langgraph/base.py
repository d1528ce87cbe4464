"""The base of the views under /langgraph. They refuse an unsupported parameter by name."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, TypeVar

from django.http import Http404
from rest_framework import exceptions, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.base import Protocol
from agentstate.api.wire import Document, Text
from agentstate.conversations.models import Conversation
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.runtime.engine.sending import MAX_CONTEXT_LENGTH
from agentstate.runtime.frontends import assistants, named_chats
from agentstate.runtime.models import Assistant

T = TypeVar("T")


def document(default: Any = dict) -> Document:
    return Document(max_length=MAX_CONTEXT_LENGTH, default=default, required=False)


def choice(*choices: str, has_default: bool = True) -> serializers.ChoiceField:
    """A choice field. It defaults to the first choice, or to None if `has_default` is false."""
    said: Any = {"invalid_choice": f"{{input!r:.50}} is not supported. Use {', '.join(choices)}."}
    default = choices[0] if has_default else None
    return serializers.ChoiceField(choices, error_messages=said, default=default)


class Page(serializers.Serializer):
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=10)
    offset = serializers.IntegerField(min_value=0, max_value=10**9, default=0)


class SearchFields(Page):
    metadata = document()
    sort_order = choice("desc", "asc")
    select = serializers.ListField(child=Text(), default=list)


class LangGraph(Protocol):
    def handle_exception(self, error: Exception) -> Response:
        response = super().handle_exception(error)
        response.status_code = 422 if response.status_code == 400 else response.status_code
        return response

    def http_method_not_allowed(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        raise exceptions.MethodNotAllowed(request.method, _unsupported(request))

    def found(self, thing: T | None, name: Any = "that") -> T:
        if thing is None:
            raise Http404(f"'{name}' was not found.")  # Clients look for these words.
        return thing

    def body(self, shape: type[serializers.Serializer]) -> Json:
        return parsed(shape, self.request.data or {})

    def thread(self, name: str) -> Conversation:
        return self.found(named_chats.find(self.member, name), name)

    def assistant(self, name: str) -> Assistant:
        return self.found(assistants.find(self.member, name), name)

    def listed(self, found: Sequence[Json], wanted: Json) -> Response:
        """Sort a search's complete results, and respond with the requested page."""
        by, end = wanted["sort_by"], wanted["offset"] + wanted["limit"]
        is_reversed = wanted["sort_order"] == "desc"
        ordered = sorted(found, key=lambda resource: str(resource[by] or ""), reverse=is_reversed)
        page = [
            selected(resource, wanted["select"]) for resource in ordered[wanted["offset"] : end]
        ]
        return Response(page, headers=pagination(len(found), end))


class Info(LangGraph):
    def get(self, request: Request) -> Response:
        flags = {"assistants": True, "crons": True, "langsmith": False}
        host = {"kind": "self-hosted"}
        return Response(
            {"ok": True, "version": version("django-agentstate"), "flags": flags, "host": host}
        )


class Unsupported(LangGraph):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        raise Http404(_unsupported(request))


def parsed(shape: type[serializers.Serializer], data: Any) -> Json:
    """Validate a request's body. Nulls are dropped, because the SDKs send null for "not given"."""
    if not isinstance(data, dict):
        raise Invalid("The body must be a JSON object.")
    serializer = shape(data={name: value for name, value in data.items() if value is not None})
    for name, value in serializer.initial_data.items():
        if name not in serializer.fields and value:
            raise Invalid(f"'{name[:100]}' is not supported.", field=name)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def contains(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(value, dict):
        return all(name in value and contains(value[name], part) for name, part in wanted.items())
    return bool(value == wanted)


def selected(shown: Json, names: Sequence[str]) -> Json:
    if unknown := [name for name in names if name not in shown]:
        raise Invalid(f"Selecting '{unknown[0][:100]}' is not supported.", field="select")
    return {name: shown[name] for name in names} if names else shown


def pagination(total: int, end: int) -> dict[str, str]:
    following = {"X-Pagination-Next": str(end)} if end < total else {}
    return {"X-Pagination-Total": str(total)} | following


def _unsupported(request: Any) -> str:
    return f"{request.method} {request.path.removeprefix('/langgraph')[:200]} is not supported."
