"""An IT helpdesk: it gives a user access to a system, once their manager agrees."""

from typing import Literal, get_args

from agentstate import Agent, Approval, Call, Reply, ToolContext, Turn, tool
from agentstate.accounts.models import Member
from agentstate.demo.models import Access
from agentstate.demo.rules import escaped, said, say, unless_a_model_is_set

System = Literal["crm", "payroll", "wiki"]


@tool(effect="read")
def list_access(ctx: ToolContext) -> list[str]:
    """List the systems to which the user has access."""
    with ctx.database():
        return sorted(Access.objects.values_list("system", flat=True))


@tool(effect="transactional", approval=lambda ctx: Approval(by=[ctx.manager]))
def grant_access(ctx: ToolContext, system: System) -> str:
    """Give the user access to a system. Their manager decides."""
    with ctx.database():
        user = Member.objects.get(username=ctx.user)
        Access.objects.get_or_create(
            organisation_id=user.organisation_id, owner=user, system=system
        )
    return f"You now have access to the {system}."


def follow_rules(turn: Turn) -> Reply | Call | str:
    last = turn.last
    if last.role == "user":
        return _read_request(turn)
    if last.outcome != "succeeded":
        return say(turn, f"I'm sorry. Nothing has changed.\n\n> {last.content}")
    if last.tool == "grant_access":
        return say(turn, f"Done. {last.content}")
    if not (system := turn.state["wants"]):
        return say(turn, f"You have access to: {', '.join(last.data) or 'nothing yet'}.")
    if system in last.data:
        return say(turn, f"You have access to the {system} already.")
    who = (
        f"your manager, {escaped(turn.manager)}"
        if turn.manager
        else "an admin, since you have no manager"
    )
    reason = say(turn, f"I am asking {who}.")
    return Reply(reason, [Call("grant_access", {"system": system})])


def _read_request(turn: Turn) -> Call | str:
    wanted = said(turn, rf"(?:give me|i need) access to (?:the )?({'|'.join(get_args(System))})")
    if wanted or said(turn, "what do i have access to"):
        turn.state["wants"] = wanted[1].lower() if wanted else None
        return Call("list_access")
    hint = (
        "With no model, I know only **What do I have access to?** and **Give me access to the CRM**"
    )
    return say(turn, f"{hint}, or to the payroll or the wiki.")


helpdesk = Agent(
    "helpdesk",
    description="Gives you access to a system, once your manager agrees.",
    examples=["Give me access to the CRM", "What do I have access to?"],
    instructions=lambda turn: (
        "You are a company's IT helpdesk. See what access the user has before you ask for more, "
        f"and say why they need it. Their manager, who decides, is {turn.manager or 'not known'}."
    ),
    tools=[list_access, grant_access],
    **unless_a_model_is_set(follow_rules),
)
