"""Decides whether two requests are for the same action."""

import hashlib
import re
from decimal import Decimal
from typing import Any

from agentstate.conversations.masks import MASK
from agentstate.core import exact

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?")


def digest(tool: str, arguments: Any) -> str:
    """A digest of an action. It ignores masked values, so unmask two equal ones to compare them."""
    text = MASK.sub("[masked]", canonical([tool, arguments]))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def canonical(arguments: Any) -> str:
    """Arguments as text that is the same for any order of keys, and for 59, 59.0 and "59.00"."""
    return exact.dumps(_with_plain_numbers(arguments), sort_keys=True)


def as_number(value: Any) -> Decimal | None:
    """The value as a number, if it is one or is text that plainly spells one."""
    is_number = type(value) in {int, float} or (isinstance(value, str) and _NUMBER.fullmatch(value))
    return Decimal(str(value)) if is_number else None


def _with_plain_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_plain_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_plain_numbers(item) for item in value]
    if _NUMBER.fullmatch(text := str(value)):
        return text.rstrip("0").rstrip(".") if "." in text else text
    return value
