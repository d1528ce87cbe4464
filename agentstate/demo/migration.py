"""A migration agent: it copies a large table in batches, then asks before it cuts over."""

import time
from datetime import timedelta
from typing import Annotated, Any

from django.db.models import Count, F, Sum
from pydantic import Field

from agentstate import Agent, Call, Reply, Retry, ToolContext, Turn, tool
from agentstate.demo.models import LegacyReading, Reading, Switch
from agentstate.demo.rules import said, say, show_plan, unless_a_model_is_set
from agentstate.demo.samples import customer

ROWS = 20_000
BATCH = 500
PAUSE = 0.1  # Seconds between batches, as one would spare a live database.
PLAN = ["Count the rows", "Copy them in batches", "Compare the two tables", "Cut over"]


@tool(effect="idempotent")
def count_rows(ctx: ToolContext, at_least: Annotated[int, Field(ge=1, le=200_000)] = ROWS) -> int:
    """Count the rows of the old table, which the demo first fills up to `at_least`."""
    with customer(ctx) as mine:
        numbers = range(LegacyReading.objects.count(), at_least)
        LegacyReading.objects.bulk_create(
            (LegacyReading(number=n + 1, watt_hours=n * 37 % 9000, **mine) for n in numbers),
            batch_size=5000,
            ignore_conflicts=True,
        )
        return LegacyReading.objects.count()


@tool(effect="idempotent", retry=Retry(attempts=5), timeout=timedelta(hours=1))
def copy_rows(ctx: ToolContext) -> str:
    """Copy the old table into the new one. After a crash it goes on from its last batch."""
    done = began_at = ctx.partial or 0
    with ctx.database():
        total = LegacyReading.objects.count()
    while done < total:
        with customer(ctx) as mine:
            batch = LegacyReading.objects.filter(number__gt=done).order_by("number")[:BATCH]
            rows = [
                Reading(number=old.number, kilojoules=old.watt_hours * 3.6, **mine) for old in batch
            ]
            Reading.objects.bulk_create(rows, ignore_conflicts=True)  # A crash may repeat a batch.
        done = rows[-1].number
        ctx.progress(done, total, f"{done:,} of {total:,} rows", partial=done)
        time.sleep(PAUSE)
    return f"Copied {total:,} rows" + (f", going on from row {began_at:,}." if began_at else ".")


@tool(effect="read")
def compare_tables(ctx: ToolContext) -> dict[str, Any]:
    """Check that the two tables have the same rows and the same total."""
    with ctx.database():
        old = LegacyReading.objects.aggregate(rows=Count("*"), total=Sum(F("watt_hours") * 3.6))
        new = Reading.objects.aggregate(rows=Count("*"), total=Sum("kilojoules"))
    is_same = old["rows"] == new["rows"] and abs((old["total"] or 0) - (new["total"] or 0)) < 1
    return {"rows": new["rows"], "same": is_same}


@tool(effect="transactional", approval=True)
def cut_over(ctx: ToolContext, rows: int) -> str:
    """Make the new table the one that is read."""
    with customer(ctx) as mine:
        Switch.objects.get_or_create(**mine)
    return f"The new table is live, with {rows:,} rows."


def follow_rules(turn: Turn) -> Reply | Call | str:
    last = turn.last
    if last.role == "user":
        if not (
            found := said(turn, r"migrate(?: the meter readings| (\d{1,3}(?:,?\d{3})?) rows)?")
        ):
            return say(turn, "I move the meter readings to their new table. Say **migrate**.")
        show_plan(turn, PLAN, done=0)
        return Call("count_rows", {"at_least": found[1].replace(",", "")} if found[1] else {})
    if (last.tool, last.outcome) == ("copy_rows", "failed") and not turn.state.get("copies_again"):
        turn.state["copies_again"] = True
        return Reply(
            say(turn, "The copy did not finish, so I am making it again."), [Call("copy_rows")]
        )
    if last.outcome != "succeeded":
        return say(turn, f"I stopped. The old table is still the live one.\n\n> {last.content}")
    show_plan(
        turn,
        PLAN,
        done=["count_rows", "copy_rows", "compare_tables", "cut_over"].index(last.tool) + 1,
    )
    if last.tool == "count_rows":
        return Reply(say(turn, f"There are {last.data:,} rows to copy."), [Call("copy_rows")])
    if last.tool == "copy_rows":
        return Call("compare_tables")
    if last.tool == "cut_over":
        return say(turn, f"Done. {last.content}")
    if not last.data["same"]:
        return say(turn, "The two tables differ, so I will not cut over.")
    reason = "Both tables have the same rows and totals. I am asking to cut over."
    return Reply(say(turn, reason), [Call("cut_over", {"rows": last.data["rows"]})])


migrator = Agent(
    "migrator",
    description="Copies a large table in batches, and asks before it cuts over.",
    examples=["Migrate the meter readings"],
    instructions="You migrate a table: count, copy, compare, and cut over only if both agree.",
    tools=[count_rows, copy_rows, compare_tables, cut_over],
    **unless_a_model_is_set(follow_rules),
)
