"""Conditions on arguments as rows of three fields, for the inbox and for standing approvals."""

import csv
import io
from typing import Any, NamedTuple

from django.http import QueryDict

from agentstate.approvals import conditions
from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid


class Row(NamedTuple):
    argument: str = ""
    test: str = ""
    value: str = ""


def given(data: QueryDict) -> list[Row]:
    columns = [data.getlist(name) for name in Row._fields]
    rows = [Row(*(cell.strip() for cell in cells)) for cells in zip(*columns, strict=False)]
    return [row for row in rows if row.argument or row.value]


def with_blanks(rows: list[Row], count: int) -> list[Row]:
    return [*rows, *[Row()] * count]


def as_conditions(rows: list[Row]) -> Json:
    when: Json = {}
    for argument, test, value in rows:
        if not (argument and value):
            raise Invalid("Each condition needs an argument and a value.")
        if test in when.setdefault(argument, {}):
            raise Invalid(f"{argument} has the same kind of condition twice.")
        when[argument][test] = _options(value) if test == "one_of" else value
    conditions.check(when)
    return when


def as_query(rows: list[Row]) -> dict[str, list[str]]:
    return {name: [getattr(row, name) for row in rows] for name in Row._fields}


def of_conditions(when: Json) -> list[Row]:
    return [
        Row(argument, test, listed(operand) if test == "one_of" else str(operand))
        for argument, tests in when.items()
        for test, operand in tests.items()
    ]


def listed(options: list[Any]) -> str:
    """With commas between. One that has a comma is in quotes."""
    line = io.StringIO()
    texts = (option if isinstance(option, str) else exact.dumps(option) for option in options)
    csv.writer(line).writerow(texts)
    return line.getvalue().removesuffix("\r\n")


def _options(text: str) -> list[str]:
    try:
        return [option.strip() for option in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error as error:
        raise Invalid("List the values on one line, with commas between.") from error
