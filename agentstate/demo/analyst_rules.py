"""What the analyst does with no model: it answers what it wholly understands, and says how."""

import re
from typing import Any

from agentstate import Call, Reply, Turn
from agentstate.demo import questions
from agentstate.demo.rules import say

MAX_QUESTION = 1000

Step = Reply | Call | list[Call] | str


def follow_rules(turn: Turn) -> Step:
    last, state = turn.last, turn.state
    if last.role == "user":
        return _read_message(turn)
    if last.outcome != "succeeded":
        state["needs_mark"] = "decimal mark" in (last.content or "")
        return say(turn, f"I did not get that done.\n\n> {_escaped(last.content or '')}")
    if last.tool == "describe_table":
        state["table"] = last.data
        return _answer(turn)
    if last.tool == "remember":
        return say(turn, "Noted. I will export in that format.")
    if last.tool == "check_tools":
        return _offer_export(turn)
    if last.tool == "export_table":
        return say(turn, "Your file is above.")
    state["result"] = last.data["table"]
    if state["result"] and state.get("export"):
        return Reply(_report(state, last.data), _look_ups(state))
    return _report(state, last.data)


def _read_message(turn: Turn) -> Step:
    state, text = turn.state, (turn.last.content or "")[:MAX_QUESTION]
    if files := turn.last.attachments:
        state.clear()  # Nothing that is known of the last file holds for this one.
        file = next((one for one in files if one.table), files[0])
        state |= {"file": file.id, "name": file.name, "others": len(files) - 1, "question": text}
        return Call("describe_table", {"artifact_id": file.id})
    if liked := re.search(r"prefer (csv|json)", text.casefold()):
        return Call("remember", {"kind": "preference", "key": "format", "text": liked[1]})
    if state.pop("needs_mark", False) and (
        mark := re.search(r"\b(point|dot|comma)\b", text.lower())
    ):
        state["mark"] = "," if mark[0] == "comma" else "."
    else:
        state["question"] = text
    return _answer(turn)


def _answer(turn: Turn) -> Step:
    state = turn.state
    if "table" not in state:
        return say(turn, "Attach a CSV file, and I will answer questions about it.")
    table = state["table"]
    try:
        asked = questions.read(state["question"], table["columns"], table.get("values", {}))
    except questions.Unclear as problem:
        return f"{_escaped(str(problem))}\n\n{_abilities(state)}"
    state["export"], state["format"] = asked.export, asked.format
    if asked.asks_for_figures:
        state.pop("result", None)
        given = {name: getattr(asked, name) for name in ("column", "measure", "by", "where")}
        given |= {"artifact_id": state["file"], "decimal_mark": state.get("mark")}
        state["asked"] = {name: value for name, value in given.items() if value}
        return Call("summarise", state["asked"])
    if asked.export and state.get("result"):
        return _look_ups(state)
    nothing_yet = "There is no table to export yet. Ask for one first.\n\n" if asked.export else ""
    return nothing_yet + _abilities(state)


def _report(state: dict[str, Any], found: dict[str, Any]) -> str:
    conditions = " and ".join(
        f"{one['column']} {'' if one['test'].startswith('is') else 'is '}{one['test']} "
        + " or ".join(one["values"])
        for one in state["asked"].get("where", [])
    )
    counted = f"In {found['rows']:,} of them, {_escaped(conditions)}." if conditions else ""
    empty = (
        f"I left out {_count(found['empty_cells'], 'empty cell')}." if found["empty_cells"] else ""
    )
    how = " ".join(filter(None, [_how_it_was_read(state), counted, empty]))
    if not (rows := found["table"]):
        return f"There is nothing to measure. {how}"
    header, *body = (
        f"| {' | '.join(map(_escaped, line))} |"
        for line in [rows[0], *(row.values() for row in rows)]
    )
    offer = [] if state.get("export") else ["Say **export** to get this as a file."]
    return "\n\n".join(["\n".join([header, "| --- | ---: |", *body]), how, *offer])


def _how_it_was_read(state: dict[str, Any]) -> str:
    table, others = state["table"], state.get("others")
    sentences = [
        f"I read {_count(table['rows'], 'row')} from {state.get('name', 'the file')}.",
        *table.get("notes", []),
        f"I take one file at a time, so I did not read the {others} more." if others else "",
    ]
    return _escaped(" ".join(sentences))


def _abilities(state: dict[str, Any]) -> str:
    kinds, values = state["table"]["columns"], state["table"].get("values", {})
    first = {kind: name for name, kind in reversed(kinds.items())}
    measured = f"total {first['number']}" if "number" in first else "count"
    examples = [f"{measured} by {first['text']}" if "text" in first else measured]
    examples += [f"{measured} where {name} is {held[0]}" for name, held in values.items() if held][
        :1
    ]
    return (
        f"{_how_it_was_read(state)} Its columns are {_escaped(', '.join(kinds))}.\n\n"
        "I can count rows, or give one column\u2019s total, average, median, maximum or minimum: "
        "by one other column, and for the rows that have a value or are over or under a number. "
        f"Try {' or '.join(f'**{_escaped(example)}**' for example in examples)}."
    )


def _look_ups(state: dict[str, Any]) -> list[Call]:
    return [
        Call("check_approval", {"tool": "export_table"}),
        Call("check_preference", {"key": "format"}),
        Call("check_recent_call", {"tool": "summarise", "arguments": state["asked"]}),
        Call("check_tools"),
    ]


def _offer_export(turn: Turn) -> Reply:
    """Offer the export, given the results of the four look-ups just before this step."""
    approval, liked, recent, tools = (message.data for message in turn.messages[-4:])
    preferred = "json" if str(liked["format"]).lower() == "json" else "csv"
    format = turn.state.get("format") or preferred
    is_fresh = isinstance(recent, dict)
    exports = tools.get("export_table", {"succeeded": 0, "failed": 0})
    notes = [
        f"You prefer {preferred.upper()}." if liked["format"] else "You have no preferred format.",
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


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\|*_`\[$~])", r"\\\1", " ".join(text.split()))
