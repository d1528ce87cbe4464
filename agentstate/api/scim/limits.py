"""What the text in a SCIM resource must meet to be stored."""

from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid

MAX_TEXT = 255
MAX_USER = 20_000  # Characters of JSON, of the attributes that are kept.


def text(
    name: str, value: str | None, *, is_required: bool = False, longest: int = MAX_TEXT
) -> str:
    value = value or ""
    if is_required and not value.strip():
        raise Invalid(f"{name} must not be empty.")
    if len(value) > longest or exact.clean(value) != value:
        raise Invalid(f"{name} has at most {longest} characters, and no NUL.")
    return value


def storable(attributes: Json) -> Json:
    if len(exact.dumps(attributes)) > MAX_USER or exact.clean(attributes) != attributes:
        raise Invalid(f"A user's attributes have at most {MAX_USER:,} characters, and no NUL.")
    return attributes
