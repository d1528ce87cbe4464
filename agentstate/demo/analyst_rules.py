"""With no model, the analyst asks with buttons what to measure, by what, and with which filter."""

import re
from typing import Any

from agentstate import Call, Turn
from agentstate.demo.rules import answer, asks, escaped, said, say

MEASURES = ["Count", "Total", "Average", "Median", "Maximum", "Minimum"]
MARKS = {"A point, as in 1,234.50": ".", "A comma, as in 1.234,50": ","}
ENDS = ["from", "up to and including"]
EVERY_ROW, NUMBER = "All rows", r"-?\d+(\.\d+)?"


@asks
def follow_rules(turn: Turn) -> Call | str:
    last, state = turn.last, turn.state
    if last.role == "user" and last.attachments:
        state.clear()  # Nothing that is known of the last file holds for this one.
        if len(last.attachments) > 1:
            return say(turn, "Please attach one file at a time.")
        state["file"] = last.attachments[0].id
        return Call("describe_table", {"artifact_id": state["file"]})
    if last.role == "tool" and last.outcome != "succeeded":
        return say(turn, f"I did not get that done.\n\n> {escaped(last.content or '')}")
    if last.tool == "describe_table":
        state["described"] = last.data
    if last.tool == "summarise":
        state["result"] = last.data["table"]
        return _report(last.data)
    if last.tool == "export_table":
        return say(turn, "Your file is above.")
    if "described" not in state:
        return say(turn, "Attach a CSV file, and I will ask what you want to know of it.")
    if last.role == "user" and state.get("result") and said(turn, "export( it)?"):
        return Call("export_table", {"name": "summary", "rows": state["result"]})
    return Call("summarise", {"artifact_id": state["file"], **_query(turn, state["described"])})


def _query(turn: Turn, table: dict[str, Any]) -> dict[str, Any]:
    columns: dict[str, list[str]] = table["columns"]
    numeric = [name for name, values in columns.items() if any(map(_looks_numeric, values))]
    first = "With no model I cannot read a question, so I ask. What shall I measure?"
    query: dict[str, Any] = {"measure": answer(turn, first, MEASURES if numeric else ["Count"])}
    if (measure := query["measure"].lower()) != "count":
        query["column"] = answer(turn, f"The {measure} of which column?", numeric)
    if (by := answer(turn, "For each value of which column?", [EVERY_ROW, *columns])) != EVERY_ROW:
        query["by"] = by
    if (name := answer(turn, "Filter by which column?", [EVERY_ROW, *columns])) in numeric:
        plain = [value for value in columns[name] if re.fullmatch(r"-?\d+", value)]
        low, high = (answer(turn, f"{escaped(name)} {end}?", plain, NUMBER) for end in ENDS)
        query["where"] = [{"column": name, "at_least": low, "at_most": high}]
    elif name != EVERY_ROW:
        value = answer(turn, f"Where {escaped(name)} is what?", columns[name], ".+")
        query["where"] = [{"column": name, "one_of": [value]}]
    query["skip_rows"] = [
        number
        for label, numbers in table["possible_totals"].items()
        if answer(turn, f"Does “{escaped(label)}” sum up other rows?", ["Yes", "No"]) == "Yes"
        for number in numbers
    ]
    if {query.get("column"), name} & {*table["two_ways_to_read"]}:
        query["decimal_mark"] = MARKS[answer(turn, "Which decimal mark does it use?", [*MARKS])]
    return query | {"measure": measure}


def _looks_numeric(text: str) -> bool:
    return bool(re.fullmatch(r"[\d\W]*\d[\d\W]*", text) and not re.search(r"\d[-/:]\d", text))


def _report(found: dict[str, Any]) -> str:
    if not (rows := found["table"]):
        return "No row has a value to measure."
    header, *body = (
        f"| {' | '.join(map(escaped, line))} |" for line in [rows[0], *map(dict.values, rows)]
    )
    offer = "Say **export** to get this as a file, or anything else to measure again."
    table = "\n".join([header, "| --- | ---: |", *body])
    return f"{table}\n\nRows measured: {found['rows_measured']:,}. {offer}"
