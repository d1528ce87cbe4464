"""`Agent(output=TYPE)`: the type of the value with which a run ends."""

import re
from contextlib import suppress
from typing import Any

import pydantic
from pydantic_core import to_jsonable_python

from agentstate.core import exact
from agentstate.core.refusals import Invalid
from agentstate.runtime.definitions.parameters import SchemaParameters, refusal, validated
from agentstate.runtime.definitions.sensitive import TEXTS, UnderEveryName, schema_of
from agentstate.runtime.definitions.tools import DidNotHappen, SchemaTool

TOOL = "final_result"
WRAPPER = "response"  # A tool's arguments are an object, so any other type goes under this key.
INSTRUCTIONS = f"When you have the answer, give it by calling {TOOL}."

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Output(SchemaParameters):
    """The parameters of the tool through which a model gives the value."""

    def __init__(self, kind: Any) -> None:
        self.is_text, self.result_marks = kind in TEXTS, schema_of(kind)
        self._adapter = pydantic.TypeAdapter(kind)
        schema = self._adapter.json_schema()
        self._is_wrapped = "properties" not in schema
        super().__init__(self._as_arguments(schema))
        self.marks = self._as_arguments(self._adapter.json_schema(schema_generator=UnderEveryName))
        self.tool = SchemaTool(
            TOOL, _not_taken, description="Give your final answer, and end.", effect="read"
        )
        self.tool.parameters = self

    def _as_arguments(self, schema: dict[str, Any]) -> dict[str, Any]:
        if not self._is_wrapped:
            return schema
        shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        return {"type": "object", "properties": {WRAPPER: schema}, "required": [WRAPPER]} | shared

    def value(self, arguments: Any) -> Any:
        """The checked value in the tool's arguments, as JSON data."""
        if not isinstance(arguments, dict):
            raise Invalid("The arguments must be a JSON object.")
        if self._is_wrapped and WRAPPER not in arguments:
            raise Invalid(f"{WRAPPER}: Field required.")
        given = arguments[WRAPPER] if self._is_wrapped else arguments
        try:
            valid = validated(self._adapter, exact.clean(given), by_name=True)
        except pydantic.ValidationError as error:
            raise refusal(error) from error
        return exact.loads(self._adapter.dump_json(valid, by_alias=True))

    def values(self, arguments: Any) -> dict[str, Any]:
        self.value(arguments)
        return dict(arguments)

    def arguments_for(self, value: Any) -> Any:
        return {WRAPPER: value} if self._is_wrapped else value

    def arguments_of(self, value: Any) -> Any:
        """The tool's arguments for a value from code. Fields are read by name, not by alias."""
        return self.arguments_for(to_jsonable_python(value, by_alias=False, round_trip=True))

    def arguments_in(self, text: str) -> Any:
        """Models also answer in plain text: JSON, in a code fence or not."""
        if self.is_text:
            return self.arguments_for(text)
        data = exact.parsed(text)
        if data == text and (fenced := _FENCED.search(text)):  # Two fences do not parse as one.
            data = exact.parsed(fenced[1])
        with suppress(Invalid):
            return self.values(data)
        return self.arguments_for(data)


def _not_taken(**arguments: Any) -> None:
    """Refuse the output tool among other calls. Alone and valid, it ends the run before this."""
    raise DidNotHappen(f"Call {TOOL} alone, once you have the results of your other calls.")
