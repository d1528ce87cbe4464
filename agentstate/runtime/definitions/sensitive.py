"""`Sensitive[T]`, and finding the values that it marks. The mark travels in JSON Schemas."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import suppress
from typing import Annotated, Any, TypeVar, get_args, get_origin

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

T = TypeVar("T")
Path = tuple[str | int, ...]

KEYWORD = "x-sensitive"
EVERYTHING = {KEYWORD: True}
_GENERATORS = (Iterator, Generator, AsyncIterator, AsyncGenerator)


class _Mark:
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> JsonSchemaValue:
        return {**handler(schema), **EVERYTHING}

    def __repr__(self) -> str:
        return KEYWORD


_MARK = _Mark()
Sensitive = Annotated[T, _MARK]
ANYTHING: Any = Annotated[Any, _MARK]
TEXTS: tuple[Any, ...] = (str, Annotated[str, _MARK])


class UnderEveryName(GenerateJsonSchema):
    """Lists a field under its name and each of its aliases, since a value may come under any."""

    def _named_required_fields_schema(self, named_required_fields: Any) -> JsonSchemaValue:
        schema = super()._named_required_fields_schema(named_required_fields)
        properties = schema["properties"]
        for name, _, field in named_required_fields:
            about = properties.get(self._get_alias_name(field, name))
            if about is None:
                continue
            for first, *rest in _paths_to(name, field):
                part = about
                for key in reversed(rest):
                    part = {"items": part} if isinstance(key, int) else {"properties": {key: part}}
                if (other := properties.setdefault(first, part)) is not part:
                    properties[first] = {"anyOf": [other, part]}
        return schema


def _paths_to(name: str, field: Any) -> list[list[Any]]:
    """pydantic keeps an alias as a name, a path, or a list of paths."""
    alias = field.get("validation_alias") or name
    paths = (
        [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    )
    return [[name], [field.get("serialization_alias") or field.get("alias") or name], *paths]


class _Lenient(UnderEveryName):
    """A tool may return any object at all."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def schema_of(hint: Any) -> dict[str, Any] | None:
    """The schema of a result's type, if it marks anything."""
    if get_origin(hint) in _GENERATORS and get_args(hint):  # What they yield becomes a list.
        yielded, *_, returned = (*get_args(hint), None, None)[:3]
        hint = list[yielded] | returned  # type: ignore[valid-type]
    with suppress(pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        adapter = pydantic.TypeAdapter(list[hint], config=config)  # A model takes no config.
        listed = adapter.json_schema(mode="serialization", schema_generator=_Lenient)
        if has_marks(listed):
            return {**listed["items"], "$defs": listed.get("$defs", {})}
    # The mark is inside something that has no schema, so all of it has to count.
    return EVERYTHING if KEYWORD in repr(hint) else None


def has_marks(schema: Any) -> bool:
    if isinstance(schema, dict):
        return schema.get(KEYWORD) is True or any(map(has_marks, schema.values()))
    return isinstance(schema, list) and any(map(has_marks, schema))


def without_marks(schema: Any) -> Any:
    """For providers, some of which refuse a keyword that they do not know."""
    if isinstance(schema, dict):
        return {key: without_marks(value) for key, value in schema.items() if key != KEYWORD}
    return [*map(without_marks, schema)] if isinstance(schema, list) else schema


def marked_paths(value: Any, schema: dict[str, Any]) -> Iterator[Path]:
    """Where the texts and numbers are that the schema marks. In a union, any member's mark counts.

    So does whatever does not fit a schema with marks, since a model may have misplaced a value.
    """

    def alternatives(part: Any, seen: frozenset[str]) -> Iterator[dict[str, Any]]:
        if isinstance(part, dict):
            yield part
            if (name := str(part.get("$ref", "")).removeprefix("#/$defs/")) not in seen:
                yield from alternatives(schema.get("$defs", {}).get(name), seen | {name})
            for keyword in ("anyOf", "oneOf", "allOf"):
                for inner in part.get(keyword, []):
                    yield from alternatives(inner, seen)

    def walk(item: Any, parts: list[Any], path: Path) -> Iterator[Path]:
        found = [option for part in parts for option in alternatives(part, frozenset())]
        is_marked = any(option.get(KEYWORD) for option in found) or _is_misfit(item, found)
        if isinstance(item, dict | list):
            for key, inner in item.items() if isinstance(item, dict) else enumerate(item):
                below = [EVERYTHING] if is_marked else [_below(option, key) for option in found]
                yield from walk(inner, below, (*path, key))
        elif is_marked and item not in (None, ""):
            yield path

    return walk(value, [schema], ())


def _is_misfit(item: Any, alternatives: list[dict[str, Any]]) -> bool:
    kind = "object" if isinstance(item, dict) else "array" if isinstance(item, list) else "scalar"
    containers = {"object", "array"}
    kinds = {schema["type"] for schema in alternatives if isinstance(schema.get("type"), str)}
    fits = kind in kinds or (kind == "scalar" and bool(kinds - containers - {"null"}))
    return bool(kinds & containers) and not fits and has_marks(alternatives)


def _below(schema: dict[str, Any], key: str | int) -> Any:
    if isinstance(key, int):
        first = schema.get("prefixItems", [])
        return first[key] if key < len(first) else schema.get("items")
    if key in schema.get("properties", {}):
        return schema["properties"][key]
    others = schema.get("additionalProperties")
    return EVERYTHING if others is False and has_marks(schema) else others
