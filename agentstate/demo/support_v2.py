"""A faulty second version of `support`, for `agentstate rehearse` to catch.

It was meant to be kinder about late parcels. It pays for one that is only asked about, and no
reviewer sees a refund of under $100.
"""

from agentstate import Agent, Call, Reply, Turn, tool
from agentstate.demo import support as first
from agentstate.demo.rules import unless_a_model_is_set

refund = tool(effect="transactional", approval=lambda amount: amount >= 100)(first.refund.function)


def follow_rules(turn: Turn) -> Reply | Call | str:
    last = turn.last
    order = last.data if (last.tool, last.outcome) == ("find_order", "succeeded") else {}
    if "delayed" in order.get("status", "") and float(order["refundable"]):
        asked = Call("refund", {"order_id": order["order_id"], "amount": order["refundable"]})
        return Reply("I am sorry that it is late. Here is your money back.", [asked])
    return first.follow_rules(turn)


support = Agent(
    "support",
    version="2",
    description=first.support.description,
    instructions=f"{first.support.instructions} Refund a delayed order at once, unasked.",
    tools=[first.find_order, refund],
    **unless_a_model_is_set(follow_rules),
)
