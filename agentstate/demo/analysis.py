"""A data analyst: it answers from an uploaded CSV, and asks before it exports."""

import csv
import io
import json
import re
from collections import defaultdict
from decimal import Decimal
from typing import Any, Literal

from agentstate import Agent, Approval, Call, File, Reply, ToolContext, Turn, record_tools, tool
from agentstate.audit.export import cell
from agentstate.conversations import tables
from agentstate.demo.figures import NotNumbers, numbers
from agentstate.demo.rules import say, unless_a_model_is_set

Measure = Literal["total", "average", "maximum", "minimum", "count"]
Format = Literal["csv", "json"]
Mark = Literal[".", ","] | None

_WORDS: dict[str, Measure] = {
    "average|mean": "average",
    "max|highest|largest": "maximum",
    "min\\b|minimum|lowest|smallest": "minimum",
    "count|how many": "count",
}
_TOTAL = r"(grand )?(totals?|sum|summe|gesamt):?"
MAX_GROUPS = 200


def columns_of(content: bytes) -> dict[str, list[str]]:
    header, *rows = list(tables.rows(tables.decode(content) or "")) or [[]]
    if rows and re.fullmatch(_TOTAL, rows[-1][0], re.IGNORECASE):  # It would be counted twice.
        rows.pop()
    if not rows:
        raise ValueError("This file has no table in it: give a CSV with a header and some rows.")
    names = [name for name in header if name]
    if len(set(names)) < len(names):
        raise ValueError("Two columns have the same name.")
    if long := next((n for n, row in enumerate(rows, 1) if any(row[len(header) :])), None):
        raise ValueError(f"Row {long} has more cells than the header.")
    return {
        name: [row[index] if index < len(row) else "" for row in rows]
        for index, name in enumerate(header)
        if name
    }


@tool(effect="read")
def describe_table(ctx: ToolContext, artifact_id: str) -> dict[str, Any]:
    """Count an uploaded CSV's rows, and say which columns hold numbers."""
    columns = columns_of(ctx.read(artifact_id))
    kinds = {name: "number" if _is_numeric(cells) else "text" for name, cells in columns.items()}
    return {"rows": len(next(iter(columns.values()))), "columns": kinds}


@tool(effect="read")
def summarise(
    ctx: ToolContext,
    artifact_id: str,
    column: str,
    measure: Measure = "total",
    by: str | None = None,
    decimal_mark: Mark = None,
) -> list[dict[str, Any]]:
    """Measure a column of an uploaded CSV, over all rows or for each value of the column `by`."""
    columns = columns_of(ctx.read(artifact_id))
    if unknown := {column, by or column} - columns.keys():
        raise ValueError(f"There is no column {unknown.pop()}. Columns: {', '.join(columns)}.")
    cells = columns[column]
    values = (
        [Decimal(1)] * len(cells) if measure == "count" else numbers(column, cells, decimal_mark)
    )
    groups = defaultdict(list)
    for group, value in zip(columns[by] if by else ["all rows"] * len(cells), values, strict=True):
        if value is not None:
            groups[group].append(value)
    ranked = sorted(
        ((_measure(measure, found), group) for group, found in groups.items()), reverse=True
    )
    if len(ranked) > MAX_GROUPS:
        raise ValueError(f"{by} has more than {MAX_GROUPS} different values.")
    return [
        {by or "group": group, f"{measure} of {column}": f"{value:f}"} for value, group in ranked
    ]


@tool(approval=Approval(confirm=True))
def export_table(name: str, rows: list[dict[str, str]], format: Format = "csv") -> File:
    """Give the user a table as a file. They are asked first."""
    if format == "json":
        return File(f"{name.removesuffix('.json')}.json", json.dumps(rows, indent=2))
    out = io.StringIO()
    for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
        csv.writer(out).writerow(t if re.fullmatch(r"-?[\d.]+", t) else cell(t) for t in row)
    return File(f"{name.removesuffix('.csv')}.csv", f"\ufeff{out.getvalue()}")


def _is_numeric(cells: list[str]) -> bool:
    try:
        return any(value is not None for value in numbers("", cells))
    except ValueError as error:  # Numbers that can be read two ways are numbers still.
        return not isinstance(error, NotNumbers)


def _measure(measure: Measure, values: list[Decimal]) -> Decimal:
    if measure in {"maximum", "minimum"}:
        return (max if measure == "maximum" else min)(values).normalize()
    total = sum(values, Decimal())
    return (round(total / len(values), 4) if measure == "average" else total).normalize()


def follow_rules(turn: Turn) -> Reply | Call | list[Call] | str:
    last, state = turn.last, turn.state
    if last.role == "user":
        state["question"] = (last.content or "").casefold()[:1000]
        if liked := re.search(r"prefer (csv|json)", state["question"]):
            return Call("remember", {"kind": "preference", "key": "format", "text": liked[1]})
        if last.attachments:
            state["file"] = last.attachments[0].id
            return Call("describe_table", {"artifact_id": state["file"]})
        return _answer(turn)
    if last.outcome != "succeeded":
        return say(turn, f"I did not get that done.\n\n> {last.content}")
    if last.tool == "describe_table":
        state["table"] = last.data
        return _answer(turn)
    if last.tool == "remember":
        return say(turn, "Noted. I will export in that format.")
    if last.tool == "check_tools":
        return _export(turn)
    if last.tool == "export_table":
        return say(turn, "Your file is above.")
    state["result"] = rows = last.data
    lines = [list(rows[0]), ["---", "---"], *(list(row.values()) for row in rows)] if rows else []
    table = "\n".join("| " + " | ".join(map(_escaped, line)) + " |" for line in lines)
    return f"{table or 'That column is empty.'}\n\nSay **export** to get this as a file."


def _answer(turn: Turn) -> Call | list[Call] | str:
    state, question = turn.state, turn.state["question"]
    if "table" not in state:
        return say(turn, "Attach a CSV file, and I will answer questions about it.")
    if "export" in question and state.get("result"):
        return [
            Call("check_approval", {"tool": "export_table"}),
            Call("check_preference", {"key": "format"}),
            Call("check_recent_call", {"tool": "summarise", "arguments": state["asked"]}),
            Call("check_tools"),
        ]
    if (mark := re.search("point|comma", question)) and "asked" in state:
        return Call(
            "summarise", state["asked"] | {"decimal_mark": "." if mark[0] == "point" else ","}
        )

    kinds = state["table"]["columns"]
    measured, *grouped = re.split(r"\b(?:by|per|for each)\b", question, maxsplit=1)
    measure = next((name for words, name in _WORDS.items() if re.search(words, measured)), "total")
    by = next((name for name in kinds if grouped and name.casefold() in grouped[0]), None)
    column = next((name for name in kinds if name.casefold() in measured), None)
    if column := column or (next(iter(kinds)) if measure == "count" else None):
        state["asked"] = {
            "artifact_id": state["file"],
            "column": column,
            "measure": measure,
            "by": by,
        }
        return Call("summarise", state["asked"])
    first = {kind: _escaped(name) for name, kind in reversed(kinds.items())}
    return say(
        turn,
        f"It has {state['table']['rows']:,} rows, and the columns {_escaped(', '.join(kinds))}. "
        f"Ask me, for example, for the **total {first.get('number', 'of a column')}"
        f"{' by ' + first['text'] if 'text' in first else ''}**.",
    )


def _export(turn: Turn) -> Reply:
    """Offer the export, given the results of the four look-ups just before this step."""
    approval, liked, recent, tools = (message.data for message in turn.messages[-4:])
    format = "json" if str(liked["format"]).lower() == "json" else "csv"
    is_fresh = isinstance(recent, dict)
    exports = tools.get("export_table", {"succeeded": 0, "failed": 0})
    notes = [
        f"You prefer {format.upper()}." if liked["format"] else "You have no preferred format.",
        "These figures are from the last hour."
        if is_fresh
        else "These figures are over an hour old.",
        f"Your last export was {approval['status']}." if isinstance(approval, dict) else "",
        f"{exports['succeeded']} have worked and {exports['failed']} failed."
        if any(exports.values())
        else "",
        f"Shall I export this table as {format.upper()}?",
    ]
    call = Call("export_table", {"name": "summary", "rows": turn.state["result"], "format": format})
    return Reply(say(turn, " ".join(filter(None, notes))), [call])


def _escaped(text: str) -> str:
    return text if text == "---" else re.sub(r"([\\|*_`\[])", r"\\\1", " ".join(text.split()))


analyst = Agent(
    "analyst",
    description="Attach a CSV file and ask about it.",
    instructions="You answer questions about uploaded CSV files. Use the tools for every figure. "
    "Before an export, check its last approval, the user's preferred format, whether the query ran "
    "lately, and which tools have worked.",
    tools=[describe_table, summarise, export_table, *record_tools],
    **unless_a_model_is_set(follow_rules),
)
