"""A data analyst: it measures an uploaded CSV, and asks before it exports."""

import csv
import io
import re
import statistics
import unicodedata
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from itertools import product, zip_longest
from typing import Any, Literal

from pydantic import BaseModel

from agentstate import Agent, Approval, File, ToolContext, ask_user, record_tools, tool
from agentstate.audit.export import cell
from agentstate.conversations import tables
from agentstate.demo.analyst_rules import follow_rules
from agentstate.demo.rules import unless_a_model_is_set

MAX_GROUPS = 200
_MAYBE_TOTAL = re.compile(r"(?i)(?=.{0,40}$).*(total|\b(sum|all)\b)")
_TWO_WAYS = re.compile(r"\d,\d|(?<![\d.])[1-9]\d{0,2}(\.\d{3})+(?!\d)")  # Thousands, or decimals?
MEASURES: dict[str, Any] = {
    "count": len,
    "total": sum,
    "average": lambda values: round(statistics.mean(values), 4),
    "median": statistics.median,
    "maximum": max,
    "minimum": min,
}


class Filter(BaseModel):
    column: str
    one_of: list[str] | None = None
    at_least: Decimal | None = None
    at_most: Decimal | None = None


@tool(effect="read")
def describe_table(ctx: ToolContext, artifact_id: str) -> dict[str, Any]:
    """List an uploaded CSV's columns with their first values, and rows that may sum up others."""
    columns = _columns(ctx.read(artifact_id))
    rows, suspects = [*zip(*columns.values(), strict=True)], defaultdict(list)
    for number, row in enumerate(rows, start=1):
        label = next(filter(_MAYBE_TOTAL.match, row), "")
        if label or (number == len(rows) > 2 and (not all(row) or _is_sum(columns))):
            suspects[label or ", ".join(row)[:100]].append(number)
    return {
        "rows": len(rows),
        "columns": {
            name: sorted({text for text in cells if 0 < len(text) < 100})[:50]
            for name, cells in columns.items()
        },
        "possible_totals": dict(suspects),
        "two_ways_to_read": [name for name in columns if any(map(_TWO_WAYS.search, columns[name]))],
    }


@tool(effect="read")
def summarise(
    ctx: ToolContext,
    artifact_id: str,
    measure: Literal["count", "total", "average", "median", "maximum", "minimum"],
    column: str | None = None,
    by: str | None = None,
    where: tuple[Filter, ...] = (),
    skip_rows: tuple[int, ...] = (),
    decimal_mark: Literal[".", ","] | None = None,
) -> dict[str, Any]:
    """Measure a column of an uploaded CSV, or count its rows, for each value of the column `by`."""
    columns = _columns(ctx.read(artifact_id))
    if unknown := {column, by, *(test.column for test in where)} - {None, *columns}:
        raise ValueError(f"There is no column {unknown.pop()}. Columns: {', '.join(columns)}.")
    if measure != "count" and not column:
        raise ValueError("Say which column to measure.")
    groups, signs = defaultdict(list), set()
    for number, cells in enumerate(zip(*columns.values(), strict=True), start=1):
        row = dict(zip(columns, cells, strict=True))
        if number in skip_rows or not all(_meets(row, test, decimal_mark) for test in where):
            continue
        if text := row[column] if column else "1":
            value = 1 if measure == "count" else _number(text, decimal_mark)
            groups[(row[by] or "(empty)") if by else "all"].append(value)
            signs |= {*re.findall("[$€£¥]", text)} if measure != "count" else set()
    if len(signs) > 1 or len(groups) > MAX_GROUPS:
        problem = f"{column} mixes currencies" if len(signs) > 1 else f"{by} has too many values"
        raise ValueError(f"{problem}.")
    figures = {name: Decimal(MEASURES[measure](values)) for name, values in groups.items()}
    heading = f"{measure} of {column or 'rows'}"
    table = [
        {by or "rows": name, heading: f"{figures[name].normalize():f}"}
        for name in sorted(figures, key=figures.__getitem__, reverse=True)
    ]
    return {"table": table, "rows_measured": sum(map(len, groups.values()))}


@tool(approval=Approval(confirm=True))
def export_table(name: str, rows: list[dict[str, str]]) -> File:
    """Give the user a table as a CSV file. They are asked first."""
    out = io.StringIO()
    for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
        csv.writer(out).writerow(t if re.fullmatch(r"-?[\d.]+", t) else cell(t) for t in row)
    return File(f"{name.removesuffix('.csv')}.csv", f"\ufeff{out.getvalue()}")


def _columns(content: bytes) -> dict[str, list[str]]:
    text = unicodedata.normalize("NFC", tables.decode(content) or "").replace("\u2212", "-")
    header, *rows = [*tables.rows(text)] or [[]]
    names = [name or f"Column {place}" for place, name in enumerate(header, start=1)]
    if not rows or len({*names}) < len(names) or any(any(row[len(names) :]) for row in rows):
        raise ValueError("Give a CSV with some rows, and a header that names each column once.")
    columns = zip(names, zip_longest(*rows, fillvalue=""), strict=False)
    return {name: [*cells] for name, cells in columns if any(cells)}


def _number(text: str, mark: str | None) -> Decimal:
    bare = text.strip("$€£¥% ")
    if not mark and _TWO_WAYS.search(bare):
        raise ValueError(f"{text!r} can be read two ways. Ask which decimal mark the file uses.")
    point = re.escape(mark or ".")
    if not re.fullmatch(rf"-?(\d+|\d{{1,3}}((?!{point})[.,'\s]\d{{3}})+)({point}\d+)?", bare):
        raise ValueError(f"{text!r} is not a number.")
    return Decimal(re.sub(rf"(?!{point})[.,'\s]", "", bare).replace(",", "."))


def _meets(row: dict[str, str], test: Filter, mark: str | None) -> bool:
    text, low, high = row[test.column], test.at_least, test.at_most
    if test.one_of is not None and text not in test.one_of:
        return False
    is_high_enough = low is None or (bool(text) and _number(text, mark) >= low)
    return is_high_enough and (high is None or (bool(text) and _number(text, mark) <= high))


def _is_sum(columns: dict[str, list[str]]) -> bool:
    """True if some column's last cell is the sum of the others, whatever its row is called."""
    for cells, mark in product(columns.values(), ".,"):
        with suppress(ValueError):
            *others, last = (_number(text or "0", mark) for text in cells)
            if last and last == sum(others):
                return True
    return False


analyst = Agent(
    "analyst",
    description="Attach a CSV file and ask about it.",
    instructions="You answer questions about uploaded CSV files. Use the tools for every figure, "
    "and say which rows you counted. Ask when a row may be a total, or a number can be read two "
    "ways. Before an export, check its last approval and whether the query ran lately.",
    tools=[describe_table, summarise, export_table, ask_user, *record_tools],
    **unless_a_model_is_set(follow_rules),
)
