"""Checks arguments against the JSON Schema that came with a request from outside."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from pydantic_core import SchemaError as PatternError
from pydantic_core import SchemaValidator, core_schema
from referencing import Registry
from referencing.exceptions import Unresolvable

from agentstate.core import exact
from agentstate.core.refusals import Invalid


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    # The caller wrote the pattern, so it runs on an engine that takes linear time.
    matcher = SchemaValidator(core_schema.str_schema(pattern=pattern))
    if isinstance(value, str) and not matcher.isinstance_python(exact.clean(value)):
        yield ValidationError(f"does not match {pattern!r}")


_Validator = validators.extend(Draft202012Validator, {"pattern": _pattern})


def check(arguments: dict[str, Any], schema: dict[str, Any]) -> None:
    # A nested `$schema` would switch to a validator without the guard above.
    schema = {key: value for key, value in schema.items() if key != "$schema"}
    for keyword in ("patternProperties", "$schema"):
        if f'"{keyword}":' in exact.dumps(schema):
            raise Invalid(f"The schema may not use {keyword} inside it.", field="schema")
    try:
        _Validator.check_schema(schema)
        # The empty registry keeps a `$ref` from fetching anything.
        error = next(_Validator(schema, registry=Registry()).iter_errors(arguments), None)
    except (SchemaError, PatternError, Unresolvable, RecursionError) as problem:
        cause = getattr(problem, "message", problem)
        raise Invalid(f"The schema is not usable: {cause}", field="schema") from problem
    if error:
        field = str(error.path[0]) if error.path else None
        raise Invalid(f"{field or 'arguments'}: {error.message}", field=field)
