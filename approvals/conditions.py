"""Conditions on a call's arguments, such as `{"amount": {"at_most": 50}}`.

A key is an argument's name or, if it begins with a slash, a JSON Pointer into the arguments.
"""

from decimal import Decimal
from typing import Any

from jsonpointer import JsonPointer, JsonPointerException

from agentstate.approvals.actions import as_number
from agentstate.conversations.masks import masks_in
from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid

TESTS = {"at_most": "is at most", "at_least": "is at least", "one_of": "is one of"}
MAX_ARGUMENTS = 20
MAX_SIZE = 100_000  # Characters of JSON.


def check(when: Json) -> None:
    if len(when) > MAX_ARGUMENTS or len(exact.dumps(when)) > MAX_SIZE:
        limit = f"Conditions are on at most {MAX_ARGUMENTS} arguments, in {MAX_SIZE:,} characters."
        raise Invalid(limit, field="when")
    for argument, tests in when.items():
        path_of(argument)
        if not (isinstance(tests, dict) and tests and tests.keys() <= TESTS.keys()):
            raise Invalid(f"For {argument}, give one or more of {', '.join(TESTS)}.", field="when")
        for test, operand in tests.items():
            if test == "one_of":
                options = operand if isinstance(operand, list) else []
                if not (
                    options and all(isinstance(option, str | int | float) for option in options)
                ):
                    raise Invalid(
                        f"For {argument}, one_of takes a list of texts, numbers or booleans.",
                        field="when",
                    )
            elif as_number(operand) is None:
                raise Invalid(
                    f"For {argument}, “{TESTS[test]}” takes a number, such as 49.90.", field="when"
                )


def path_of(argument: str) -> list[str]:
    try:
        if argument and exact.clean(argument) == argument:
            return JsonPointer(argument).parts if argument.startswith("/") else [argument]
    except JsonPointerException:
        pass
    raise Invalid(f"{argument!r} is neither an argument's name nor a JSON Pointer.", field="when")


def value_at(arguments: Any, argument: str) -> Any:
    """The argument's value, or None if it is missing or masked."""
    value = arguments
    for key in path_of(argument):
        items = (
            {str(index): item for index, item in enumerate(value)}
            if isinstance(value, list)
            else value
        )
        value = items.get(key) if isinstance(items, dict) else None
    return None if masks_in(value) else value


def are_met(when: Json, arguments: Json) -> bool:
    """False too if a condition cannot be checked."""
    return all(_passes(value_at(arguments, argument), tests) for argument, tests in when.items())


def bounds(tests: Json) -> tuple[Decimal | None, Decimal | None]:
    """The lowest and the highest number that pass. A refund of at most 50 is not one of -5,000."""
    lowest, highest = as_number(tests.get("at_least")), as_number(tests.get("at_most"))
    return Decimal(
        0
    ) if lowest is None and highest is not None and highest >= 0 else lowest, highest


def _passes(value: Any, tests: Json) -> bool:
    if "one_of" in tests and not any(_is_same(value, option) for option in tests["one_of"]):
        return False
    lowest, highest = bounds(tests)
    if lowest is None and highest is None:
        return True
    number = as_number(value)
    return not (
        number is None
        or (lowest is not None and number < lowest)
        or (highest is not None and number > highest)
    )


def _is_same(value: Any, option: Any) -> bool:
    """A number equals any spelling of it. Two texts must be equal: "1.10" may be a version."""
    if isinstance(value, str) and isinstance(option, str):
        return value == option
    if isinstance(value, bool):
        return option is value or option == exact.dumps(value)
    return as_number(value) is not None and as_number(value) == as_number(option)


def in_words(when: Json) -> str:
    clauses = [
        f"{argument} {_test_in_words(test, operand)}"
        for argument, tests in when.items()
        for test, operand in tests.items()
    ]
    return " and ".join(clauses)


def _test_in_words(test: str, operand: Any) -> str:
    if test != "one_of":
        return f"{TESTS[test]} {operand}"
    return f"{'is' if len(operand) == 1 else TESTS[test]} {', '.join(map(exact.dumps, operand))}"
