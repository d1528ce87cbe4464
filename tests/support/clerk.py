"""An agent that pays in every way a tool can: plainly, tripping, timing out, and with consent."""

from datetime import timedelta

import httpx

from agentstate import Agent, Approval, Call, ToolContext, tool
from tests.support.bank import Bank


def _pay(ctx, name, order, amount=1):
    Bank().pay([name, order, ctx.user], amount, ctx.idempotency_key)
    return "Paid."


@tool
def pay(ctx: ToolContext, order: int) -> str:
    return _pay(ctx, "pay", order)


@tool
def trip(ctx: ToolContext, order: int) -> str:
    _pay(ctx, "trip", order)
    raise KeyError("receipt")


@tool
def gateway(ctx: ToolContext, order: int) -> None:
    _pay(ctx, "gateway", order)
    httpx.Response(504, request=httpx.Request("POST", "https://bank.example")).raise_for_status()


@tool(approval=Approval(confirm=True))
def close(ctx: ToolContext, order: int) -> str:
    return _pay(ctx, "close", order)


def terms_of_wire(amount):
    return Approval(queue="wires", level=2 if amount > 100 else 1, reviewers=1 + (amount > 50))


@tool(approval=terms_of_wire)
def wire(ctx: ToolContext, order: int, amount: int = 70) -> str:
    return _pay(ctx, "wire", order, amount)


@tool(approval=lambda ctx: Approval(by=[ctx.manager]))
def expense(ctx: ToolContext, order: int) -> str:
    return _pay(ctx, "expense", order)


@tool
def take_back(ctx: ToolContext, order: int, result: str) -> str:
    return _pay(ctx, "take_back", result)


@tool(undo=take_back, undo_after=timedelta(days=7))
def lend(ctx: ToolContext, order: int) -> str:
    _pay(ctx, "lend", order)
    return ctx.idempotency_key


def insist(turn):
    """Makes the call that the user names and, as a model would, once more if it fails."""
    users = [n for n, message in enumerate(turn.messages) if message.role == "user"]
    asked, *since = turn.messages[users[-1] :]
    results = [message.outcome for message in since if message.role == "tool"]
    if isinstance(asked.data, dict) and results in ([], ["failed"]):
        return Call(asked.data["tool"], {"order": asked.data["order"]})
    if isinstance(asked.data, dict) and asked.data.get("fails"):
        raise RuntimeError("It fell over.")
    return "Done."


TOOLS = [pay, trip, gateway, close, wire, expense, lend]
clerk = Agent("clerk", step=insist, tools=TOOLS, undo_on_failure=True)
