"""JSON in and out with its text untouched, and errors in one shape: `{detail, fields?}`."""

from typing import IO, Any

from django.core.exceptions import ValidationError as BadValue
from drf_spectacular.utils import extend_schema_field
from rest_framework import exceptions, parsers, renderers, serializers, views
from rest_framework.response import Response
from rest_framework.utils.encoders import JSONEncoder

from accounts.errors import Invalid, Refused
from agentstate.refusals import status_of
from audit import exact


class Parser(parsers.JSONParser):
    def parse(self, stream: IO[Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return exact.loads(stream.read())
        except ValueError as error:
            raise exceptions.ParseError(f"The body is not usable JSON: {error}.") from error


class Renderer(renderers.JSONRenderer):
    def render(self, data: Any, *args: Any, **kwargs: Any) -> bytes:
        return b"" if data is None else exact.dumps(data, cls=JSONEncoder).encode()


@extend_schema_field(str)
class Text(serializers.Field):
    """Unlike CharField, it trims nothing and takes NUL and lone surrogates."""

    def __init__(self, *, max_length: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.max_length = max_length

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            raise serializers.ValidationError("Must be a string.")
        if self.max_length and len(data) > self.max_length:
            raise serializers.ValidationError(f"At most {self.max_length:,} characters.")
        return data

    def to_representation(self, value: str) -> str:
        return value


class Document(serializers.DictField):
    """A JSON object, as it is."""

    def __init__(self, *, max_length: int = 1_000_000, **options: Any) -> None:
        super().__init__(**options)
        self.max_length = max_length

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict) and len(exact.dumps(data)) > self.max_length:
            raise serializers.ValidationError(f"At most {self.max_length:,} characters of JSON.")
        return super().to_internal_value(data)


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, Refused):
        body: dict[str, Any] = {"detail": str(error)}
        if isinstance(error, Invalid) and error.field:
            body["fields"] = {error.field: [str(error)]}
        return Response(body, status=status_of(error))
    if isinstance(error, BadValue):  # Django's, from a value that a query could not take.
        error = exceptions.ParseError(" ".join(error.messages))
    response = views.exception_handler(error, context)
    if response and isinstance(error, exceptions.ValidationError):
        fields = response.data if isinstance(response.data, dict) else {"body": response.data}
        said = [f"{name}: {' '.join(map(str, problems))}" for name, problems in fields.items()]
        response.data = {"detail": " ".join(said), "fields": fields}
    return response
