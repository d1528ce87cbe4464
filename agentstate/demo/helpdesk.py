"""A helpdesk: it answers from policies, and gives access to a system once a manager agrees."""

import textwrap
from datetime import timedelta
from typing import Annotated, Any, Literal, get_args

from django.template.defaultfilters import pluralize
from pydantic import Field

from agentstate import (
    Agent,
    Approval,
    Call,
    DidNotHappen,
    Documents,
    Reply,
    ToolContext,
    Turn,
    tool,
)
from agentstate.accounts.models import Member
from agentstate.demo.models import Access
from agentstate.demo.rules import escaped, said, say, unless_a_model_is_set
from agentstate.documents.search import MAX_QUERY
from agentstate.memory.snippets import stems

System = Literal["crm", "payroll", "wiki"]
POLICIES = "policies"
USUAL_DAYS, MOST_DAYS = 7, 90
HINT = (
    "With no model, I only quote a policy, and know **What do I have access to?** and **Give me "
    "access to the CRM**, or to the payroll or the wiki, perhaps **for 3 days**."
)


@tool(effect="read")
def list_access(ctx: ToolContext) -> list[str]:
    """List the systems to which the user has access."""
    with ctx.database():
        return sorted(Access.objects.values_list("system", flat=True))


@tool(effect="transactional")
def revoke_access(ctx: ToolContext, system: System) -> str:
    """Take away the user's access to a system."""
    with ctx.database():
        Access.objects.filter(system=system).delete()
    return f"You no longer have access to the {system}."


@tool(
    effect="transactional",
    approval=lambda ctx: Approval(by=[ctx.manager]),
    undo=revoke_access,
    undo_after=lambda days: timedelta(days=days),
)
def grant_access(
    ctx: ToolContext, system: System, days: Annotated[int, Field(ge=1, le=MOST_DAYS)] = USUAL_DAYS
) -> str:
    """Give the user access to a system for some days. Their manager decides."""
    with ctx.database():
        user = Member.objects.get(username=ctx.user)
        _, is_new = Access.objects.get_or_create(
            organisation_id=user.organisation_id, owner=user, system=system
        )
    if not is_new:  # Or the earlier grant's expiry would cut this one short.
        raise DidNotHappen(f"You have access to the {system} already.")
    return f"You now have access to the {system}. It ends in {days} day{pluralize(days)}."


def follow_rules(turn: Turn) -> Reply | Call | str:
    last = turn.last
    if last.role == "user":
        return _read_request(turn)
    if last.outcome != "succeeded":
        return say(turn, f"I'm sorry. Nothing has changed.\n\n> {last.content}")
    if last.tool == f"search_{POLICIES}":
        return say(turn, _quote(turn.state["question"], last.data["passages"]))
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
    return Reply(reason, [Call("grant_access", {"system": system, **turn.state.get("terms", {})})])


def _read_request(turn: Turn) -> Call | str:
    systems, period = "|".join(get_args(System)), r"(?: for (\d{1,9}) days?)?"
    wanted = said(turn, rf"(?:give me|i need) access to (?:the )?({systems}){period}")
    if wanted or said(turn, "what do i have access to"):
        turn.state["wants"] = wanted[1].lower() if wanted else None
        turn.state["terms"] = {"days": int(wanted[2])} if wanted and wanted[2] else {}
        return Call("list_access")
    if not (question := (turn.last.content or "").strip()[:MAX_QUERY]):
        return say(turn, HINT)
    turn.state["question"] = question
    return Call(f"search_{POLICIES}", {"query": question, "limit": 3})


def _quote(question: str, passages: list[dict[str, Any]]) -> str:
    """Rules cannot judge an answer, so a passage must have half of the question's words."""
    asked = {*stems(question)} - {*stems("how many, how much, how long, get, tell, policy")}
    for passage in passages:
        shared = asked & {*stems(f"{passage.get('heading', '')} {passage['text']}")}
        if shared and len(shared) >= len(asked) / 2:
            lines = [line for line in passage["text"].splitlines() if not line.startswith("#")]
            quoted = textwrap.indent(
                "\n".join(lines).strip().replace("[", r"\["), "> ", lambda line: True
            )
            return f"The policies say this [{passage['number']}]:\n\n{quoted}"
    return f"I found nothing on that in the policies. {HINT}"


helpdesk = Agent(
    "helpdesk",
    description="Answers from the company's policies, and gives you access to systems.",
    examples=[
        "How many days of annual leave do I have?",
        "Give me access to the CRM",
        "What do I have access to?",
    ],
    instructions=lambda turn: (
        "You are a company's helpdesk. Answer questions only from its policies, and cite them. "
        "See what access the user has before you ask for more, "
        f"and say why they need it. Their manager, who decides, is {turn.manager or 'not known'}."
    ),
    tools=[Documents(POLICIES), list_access, grant_access],
    **unless_a_model_is_set(follow_rules),
)
