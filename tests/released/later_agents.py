"""In the backups from 0.2 on. It uses only public names, and must never need a change."""

from agentstate import Agent, Call, Sensitive, ToolContext, Turn, ask_user, tool


@tool(effect="read")
def account(vendor: str) -> Sensitive[str]:
    return "CH9300762011623852957"


@tool
def pay(ctx: ToolContext, iban: Sensitive[str], centre: str) -> str:
    return f"Paid from {centre} to {iban[:2]}, with a token of {len(ctx.secret('bank'))} letters."


def step(turn: Turn) -> Call | str:
    match turn.last.tool:
        case "":
            return Call("account", {"vendor": turn.last.content})
        case "account":
            turn.state["iban"] = turn.last.data
            return Call("checker", {"task": "Is it known?"})
        case "checker":
            return Call("ask_user", {"question": "Which cost centre?"})
        case "ask_user":
            return Call("pay", {"iban": turn.state["iban"], "centre": turn.last.content})
    return turn.last.content


desk = Agent(
    "desk", step=step, tools=[account, Agent("checker", step=lambda turn: "Yes."), ask_user, pay]
)
