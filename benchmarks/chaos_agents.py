"""An agent whose every run has outside effects, written to a file that no fault reaches."""

import random
import time

from agentstate import Agent, Call, DidNotHappen, Reply, ToolContext, tool
from tests.support.bank import Bank


def _pay(ctx, what, order):
    time.sleep(random.uniform(0, 0.1))  # Time for a fault to land on either side of the effect.
    Bank().pay(f"{what} {order}", 1, ctx.idempotency_key)
    time.sleep(random.uniform(0, 0.1))
    return "Paid."


@tool
def charge(ctx: ToolContext, order: str) -> str:
    return _pay(ctx, "charge", order)


@tool(effect="idempotent")
def reserve(ctx: ToolContext, order: str) -> str:
    return _pay(ctx, "reserve", order)


@tool(approval=True)
def refund(ctx: ToolContext, order: str) -> str:
    if order.endswith("7"):
        raise DidNotHappen("The bank declined it.")
    return _pay(ctx, "refund", order)


def step(turn):
    if turn.last.role == "user":
        order = turn.state["order"] = turn.last.content
        return Call("charge", {"order": order})
    order = turn.state["order"]
    if turn.last.tool == "charge" and int(order) % 2:
        return Reply("Two more.", [Call(name, {"order": order}) for name in ("reserve", "refund")])
    return "Done."


shop = Agent("shop", step=step, tools=[charge, reserve, refund])
