"""A data analyst: it answers from an uploaded CSV, and asks before it exports."""

import csv
import io
import json
import operator
import re
import statistics
from collections import defaultdict
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel

from agentstate import Agent, Approval, File, ToolContext, record_tools, tool
from agentstate.audit.export import cell
from agentstate.demo import spreadsheets
from agentstate.demo.analyst_rules import follow_rules
from agentstate.demo.figures import are_numbers, numbers
from agentstate.demo.rules import unless_a_model_is_set

Measure = Literal["total", "average", "median", "maximum", "minimum", "count", "distinct"]
Format = Literal["csv", "json"]
Mark = Literal[".", ","] | None

MAX_GROUPS = 200
MAX_VALUES = 50  # A column with more different values than this is described without them.
_MEASURES: dict[str, Any] = {
    "total": sum,
    "average": lambda values: round(statistics.mean(values), 4),
    "median": statistics.median,
    "maximum": max,
    "minimum": min,
    "count": len,
    "distinct": lambda values: len(set(values)),
}
_COMPARISONS = {"over": operator.gt, "under": operator.lt}
_COMPARISONS |= {"at least": operator.ge, "at most": operator.le}


class Condition(BaseModel):
    column: str
    test: Literal["is", "is not", "over", "under", "at least", "at most"] = "is"
    values: list[str]


@tool(effect="read")
def describe_table(ctx: ToolContext, artifact_id: str) -> dict[str, Any]:
    """Count an uploaded CSV's rows, and say what its columns hold and how it was read."""
    table = spreadsheets.read(ctx.read(artifact_id))
    kinds = {name: "number" if are_numbers(c) else "text" for name, c in table.columns.items()}
    values = {
        name: different
        for name, cells in list(table.columns.items())[:MAX_VALUES]
        if kinds[name] == "text" or "year" in name.lower()
        if len(different := sorted({c for c in cells if 0 < len(c) < 60})) <= MAX_VALUES
    }
    return {"rows": table.length, "columns": kinds, "values": values, "notes": table.notes}


@tool(effect="read")
def summarise(
    ctx: ToolContext,
    artifact_id: str,
    column: str | None = None,
    measure: Measure = "total",
    by: str | None = None,
    where: tuple[Condition, ...] = (),
    decimal_mark: Mark = None,
) -> dict[str, Any]:
    """Measure a column of an uploaded CSV, or count its rows: those that meet every condition in
    `where`, all together or for each value of the column `by`."""
    table = spreadsheets.read(ctx.read(artifact_id))
    columns, named = table.columns, {column, by, *(one.column for one in where)} - {None}
    if unknown := named - columns.keys():
        raise ValueError(f"There is no column {unknown.pop()}. Columns: {', '.join(columns)}.")
    values: list[Any]
    if measure in {"count", "distinct"}:
        values = [text or None for text in columns[column]] if column else [*range(table.length)]
    elif column:
        values = numbers(column, columns[column], decimal_mark)
    else:
        raise ValueError("Say which column to measure.")

    tests = [_meets(columns[one.column], one, decimal_mark) for one in where]
    chosen = [row for row in range(table.length) if all(test[row] for test in tests)]
    whole = "these rows" if where else "all rows"
    groups = defaultdict(list)
    for row in chosen:
        if values[row] is not None:
            groups[(columns[by][row] or "(empty)") if by else whole].append(values[row])
    if len(groups) > MAX_GROUPS:
        raise ValueError(f"{by} has more than {MAX_GROUPS} different values.")
    figures = {group: Decimal(_MEASURES[measure](found)) for group, found in groups.items()}
    heading = f"{measure} of {column or 'rows'}".replace("distinct of", "different values of")
    return {
        "table": [
            {by or "group": group, heading: f"{figures[group].normalize():f}"}
            for group in sorted(figures, key=figures.__getitem__, reverse=True)
        ],
        "rows": len(chosen),
        "empty_cells": sum(values[row] is None for row in chosen),
    }


@tool(approval=Approval(confirm=True))
def export_table(name: str, rows: list[dict[str, str]], format: Format = "csv") -> File:
    """Give the user a table as a file. They are asked first."""
    if format == "json":
        return File(f"{name.removesuffix('.json')}.json", json.dumps(rows, indent=2))
    out = io.StringIO()
    for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
        csv.writer(out).writerow(t if re.fullmatch(r"-?[\d.]+", t) else cell(t) for t in row)
    return File(f"{name.removesuffix('.csv')}.csv", f"\ufeff{out.getvalue()}")


def _meets(cells: list[str], condition: Condition, decimal_mark: Mark) -> list[bool]:
    """For each row, whether it meets the condition."""
    held: list[Any] = [text.casefold() for text in cells]
    wanted: list[Any] = [text.casefold() for text in condition.values]
    if condition.test in _COMPARISONS or (are_numbers(cells) and are_numbers(condition.values)):
        held = numbers(condition.column, cells, decimal_mark)
        wanted = numbers("the condition", condition.values, ".")
    if compare := _COMPARISONS.get(condition.test):
        return [one is not None and all(compare(one, limit) for limit in wanted) for one in held]
    return [(one in wanted) == (condition.test == "is") for one in held]


analyst = Agent(
    "analyst",
    description="Attach a CSV file and ask about it.",
    instructions="You answer questions about uploaded CSV files. Use the tools for every figure, "
    "and say how the file was read and which rows you counted. "
    "Before an export, check its last approval, the user's preferred format, whether the query ran "
    "lately, and which tools have worked.",
    tools=[describe_table, summarise, export_table, *record_tools],
    **unless_a_model_is_set(follow_rules),
)
