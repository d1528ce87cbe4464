"""A shop's support agent: it finds orders, and refunds them once a reviewer agrees."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from agentstate import Agent, Call, DidNotHappen, Reply, ToolContext, Turn, tool
from agentstate.demo.models import Order
from agentstate.demo.rules import said, say, unless_a_model_is_set
from agentstate.demo.samples import customer


@tool(effect="read")
def find_order(ctx: ToolContext, order_id: str | None = None) -> dict[str, Any]:
    """Look up one of the customer's orders: the latest, unless an id is given."""
    with customer(ctx):
        order = _order(order_id)
        return {
            "order_id": order.number,
            "item": order.item,
            "status": order.status,
            "total": order.total,
            "refundable": _refundable(order),
        }


@tool(effect="transactional", approval=True)
def refund(
    ctx: ToolContext, order_id: str, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)]
) -> str:
    """Pay money back to the customer for an order."""
    with customer(ctx) as mine:
        order = _order(order_id)
        if amount > (left := _refundable(order)):
            raise DidNotHappen(f"Only ${left} of order {order_id} is left to refund.")
        order.refunds.create(amount=amount, **mine)
    return f"A refund of ${amount:.2f} for order {order_id} has been paid."


def _order(number: str | None) -> Order:
    orders = Order.objects.select_for_update().order_by("-number")
    if order := (orders.filter(number=number) if number else orders).first():
        return order
    raise LookupError(f"There is no order {number}.")


def _refundable(order: Order) -> Decimal:
    return Decimal(order.total - sum(paid.amount for paid in order.refunds.all()))


def follow_rules(turn: Turn) -> Reply | Call | str:
    last = turn.last
    if last.role == "user":
        return _read_request(turn)
    if last.outcome != "succeeded":
        what = "The refund was not paid." if last.tool == "refund" else "I could not find it."
        return say(turn, f"I'm sorry. {what}\n\n> {last.content}")
    if last.tool == "refund":
        turn.state["order"]["stale"] = True
        return say(turn, f"Done. {last.content}")
    order = turn.state["order"] = last.data | {"customer": turn.user}
    if turn.state["wants"] == "refund":
        return _ask_for_refund(turn)
    return say(
        turn,
        f"Order **{order['order_id']}** ({order['item']}, ${order['total']}) is "
        f"**{order['status']}**. If you would rather have your money back, I can refund it.",
    )


def _read_request(turn: Turn) -> Reply | Call | str:
    known = turn.state.get("order", {})
    if known.get("customer") != turn.user:  # In a shared chat, each has orders of their own.
        known = {}
    if found := said(turn, r"refund (?:order (\d+)|it)( again)?"):
        turn.state["wants"], named = "refund", found[1] or known.get("order_id")
        if not named:
            return say(turn, "Which order? Say **Refund order 1017**, with its number.")
        # A refund on another branch may be of this order, or of someone else's with its number.
        is_stale = known.get("stale") or (turn.effects and not found[2])
        if named == known.get("order_id") and not is_stale:
            return _ask_for_refund(turn)
        return Call("find_order", {"order_id": named})
    if found := said(turn, r"where(?:'s| is) (?:my (?:package|parcel|order)|order (\d+))"):
        turn.state["wants"] = "status"
        return Call("find_order", {"order_id": found[1]} if found[1] else {})
    hint = "With no model, I know only **Where's my package?**, **Where is order 1017?**"
    return say(turn, f"{hint}, **Refund it** and **Refund order 1017**.")


def _ask_for_refund(turn: Turn) -> Reply | str:
    order = turn.state["order"]
    number, amount = order["order_id"], order["refundable"]
    if not Decimal(amount):
        return say(turn, f"A refund for order **{number}** has already been paid.")
    reason = (
        f"Order **{number}** is {order['status']}, so I am asking for a refund of ${amount}. "
        "A reviewer needs to approve it."
    )
    return Reply(say(turn, reason), [Call("refund", {"order_id": number, "amount": amount})])


support = Agent(
    "support",
    description="Finds your orders and refunds them.",
    examples=["Where's my package?", "Refund order 1017"],
    instructions=(
        "You are a shop's support agent. Look an order up before you speak of it. "
        "Say why when you ask for a refund: a reviewer reads it."
    ),
    tools=[find_order, refund],
    **unless_a_model_is_set(follow_rules),
)
