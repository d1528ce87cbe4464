"""The agents that the tests load."""

import asyncio
import json
import time
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal

from agentstate import (
    Agent,
    Approval,
    Call,
    DidNotHappen,
    File,
    Reply,
    ToolContext,
    record_tools,
    sleep,
    tool,
    wait_for_event,
)
from agentstate.accounts.models import Member
from agentstate.demo import migration
from agentstate.demo.models import Order
from tests.support import doors
from tests.support.bank import Bank

# In the same process, a test can put a function here to run in the middle of `pay` or a step.
hooks = {}


def _pay(ctx, order, amount):
    Bank().pay(order, amount, ctx.idempotency_key)
    hooks.pop("pay", lambda: None)()
    Bank().trip(order)
    return f"Paid {amount} for {order}."


def _ask_bank(ctx, order):
    if any(key == ctx.idempotency_key for _, _, key in Bank().entries):
        return f"The bank has the payment for {order}."
    raise DidNotHappen("The bank has no such payment.")


def _by_amount(amount):
    if amount == 13:
        raise RuntimeError("unlucky")
    if amount > 1000:
        return Approval(queue="wires", level=3, reviewers=2)
    return Approval(queue="wires", deadline=timedelta(hours=3)) if amount > 100 else None


@tool
def pay(ctx: ToolContext, order: str, amount: Decimal = Decimal(59)) -> str:
    return _pay(ctx, order, amount)


@tool(reconcile=_ask_bank)
def pay_reconciled(ctx: ToolContext, order: str) -> str:
    Bank().trip(f"before{order}")
    return _pay(ctx, order, 59)


@tool(effect="idempotent")
def pay_by_key(ctx: ToolContext, order: str) -> str:
    return _pay(ctx, order, 59)


@tool(effect="transactional")
def add_order(ctx: ToolContext, order: str) -> str:
    member = Member.objects.get(username=ctx.user)
    Order.objects.create(
        organisation_id=member.organisation_id, owner=member, number=order, total=1
    )
    Bank().trip(order)
    return f"Added {order} on attempt {ctx.attempt}."


@tool(effect="read")
def look(ctx: ToolContext, order: str) -> str:
    Bank().trip(order)
    return f"Saw {order} on attempt {ctx.attempt}."


@tool(effect="read", cache=timedelta(minutes=5))
def balance(ctx: ToolContext, order: str) -> str:
    Bank().trip(order)
    return ctx.idempotency_key


@tool(approval=True)
def refund(ctx: ToolContext, order: str, amount: Decimal = Decimal(59)) -> str:
    """Pay an order back."""
    return _pay(ctx, order, amount)


@tool(approval=_by_amount)
def wire(
    ctx: ToolContext,
    amount: int,
    speed: Literal["slow", "fast"] = "slow",
    note: str = "",
    tags: tuple[str, ...] = (),
) -> str:
    return _pay(ctx, f"wire{speed}", amount)


@tool(approval=Approval(confirm=True))
def close_account(ctx: ToolContext) -> str:
    return _pay(ctx, "closing", 0)


@tool(approval=Approval(deadline=timedelta(hours=1), escalate_to="managers"))
def urgent(ctx: ToolContext) -> str:
    return _pay(ctx, "urgent", 1)


@tool(approval=lambda ctx, amount: Approval(by=[ctx.manager if amount < 1000 else "Finance"]))
def expense(ctx: ToolContext, amount: int = 5) -> str:
    return _pay(ctx, "expense", amount)


@tool(effect="read")
async def echo(value: Any) -> Any:
    await asyncio.sleep(0)
    return value


@tool
def note(ctx: ToolContext, key: str, value: Any = None, fail: bool = False) -> None:
    ctx.state[key] = value
    if fail:
        raise ValueError("No such luck.")


@tool(effect="read")
def produce(kind: Literal["long", "bytes", "file"]) -> Any:
    long = "".join(f"line {number}\n" for number in range(9000))
    return {"long": long, "bytes": b"\x89PNG\r\n\x1a\n\0", "file": File("a.csv", "x,y\n1,2")}[kind]


TOOLS = [
    *[pay, pay_reconciled, pay_by_key, add_order, look],
    *[refund, wire, close_account, urgent, echo, note, produce, balance],
]


def follow_script(turn):
    """Makes the calls that the message lists as JSON, or echoes it."""
    hooks.pop("step", lambda turn: None)(turn)
    if turn.last.role == "tool":
        return "Done."
    if isinstance(turn.last.data, list):
        return Reply("Because you asked.", [Call(*wanted) for wanted in turn.last.data])
    return f"You said: {turn.last.content}"


def count_up(turn):
    if turn.last.role == "user":
        turn.state["target"] = turn.state.get("count", 0) + json.loads(turn.last.content)
    turn.state["count"] = turn.state.get("count", 0) + 1
    return Reply(str(turn.state["count"]), final=turn.state["count"] == turn.state["target"])


def dictate(turn):
    lines = [f"- Line {number}\n" for number in range(turn.last.data)]
    for line in lines:
        turn.write(line)
        time.sleep(0.08)
    return "".join(lines)


async def recite(turn):
    return f"{len(turn.messages)} messages, {len(turn.effects)} effects, from {turn.user}"


scripted = Agent(
    "scripted",
    step=follow_script,
    tools=[*TOOLS, expense, *record_tools, sleep, wait_for_event],
    version="7",
)
delegating = Agent("delegating", step=follow_script, tools=[scripted, look])
counter = Agent("counter", step=count_up, max_steps=20_000)
dictating = Agent("dictating", step=dictate)
reciter = Agent("reciter", step=recite)
modelled = Agent("modelled", instructions="Be brief.", tools=TOOLS, max_steps=5)
forgetful = Agent("forgetful", tools=[echo], context_tokens=1500, memory_tokens=0)
ruled_migrator = Agent(
    "ruled-migrator", step=migration.follow_rules, tools=migration.migrator.tools.values()
)
porter, careful = doors.porter, doors.careful
