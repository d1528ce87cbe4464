"""The agent in the released backups. It uses only public names, and must never need a change."""

from agentstate import Agent, Call, ToolContext, Turn, tool


@tool(approval=True)
def refund(ctx: ToolContext, order: str) -> str:
    return f"Refunded {order} for {ctx.user}."


def step(turn: Turn) -> Call | str:
    turn.state["steps"] = turn.state.get("steps", 0) + 1
    if turn.last.role == "user":
        return Call("refund", {"order": turn.last.content})
    return f"{turn.last.content} That took {turn.state['steps']} steps."


shop = Agent("shop", step=step, tools=[refund])
