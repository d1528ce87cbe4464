"""In the backups from 0.3 on. It uses only public names, and must never need a change."""

from datetime import timedelta

from agentstate import Agent, Approval, Call, Documents, Turn, tool


@tool(effect="idempotent")
def revoke(system: str, result: str) -> str:
    return f"Revoked {system}, after: {result}"


@tool(approval=lambda ctx: Approval(by=[ctx.manager]), undo=revoke, undo_after=timedelta(days=7))
def grant(system: str) -> str:
    return f"Granted {system}."


@tool(approval=True)
def expense(amount: int) -> str:
    return f"Paid {amount}."


def step(turn: Turn) -> Call | str:
    match turn.last.tool, turn.last.content.split():
        case "", ["grant", system]:
            return Call("grant", {"system": system})
        case "", ["expense", amount]:
            return Call("expense", {"amount": int(amount)})
        case "", _:
            return Call("search_handbook", {"query": turn.last.content})
        case "search_handbook", _:
            return " ".join(f"See [{found['number']}]." for found in turn.last.data["passages"])
    return turn.last.content


office = Agent("office", step=step, tools=[Documents("handbook"), grant, expense])
