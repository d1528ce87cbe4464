"""A bank's loan agent. A small loan needs one reviewer; a large one needs two senior ones."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from agentstate import Agent, Approval, Call, Reply, ToolContext, Turn, tool
from agentstate.demo.models import Document, Loan
from agentstate.demo.rules import say, show_plan, unless_a_model_is_set
from agentstate.demo.samples import customer

QUEUE = "loans"
SENIOR = 3
SMALL_LOAN = 10_000
PLAN = ["Gather documents", "Run checks", "Get approval and pay out"]

Amount = Annotated[Decimal, Field(gt=0, le=1_000_000, decimal_places=2)]
Months = Annotated[int, Field(ge=6, le=120)]


@tool(effect="read")
def gather_documents(ctx: ToolContext) -> dict[str, Any]:
    """Fetch the documents that the applicant has on file."""
    with customer(ctx):
        return dict(Document.objects.values_list("kind", "facts"))


@tool(effect="read")
def check_credit(ctx: ToolContext) -> dict[str, Any]:
    """Check the applicant's identity and record of payments."""
    documents = gather_documents(ctx)
    missed = documents["bank statement"]["missed_payments"]
    return {"passed": documents["identity"]["verified"] and not missed, "missed_payments": missed}


@tool(effect="read")
def check_affordability(ctx: ToolContext, amount: Amount, months: Months) -> dict[str, Any]:
    """Check that the monthly payment fits what the applicant has to spare."""
    documents = gather_documents(ctx)
    with customer(ctx):
        owed = sum(loan.amount / loan.months for loan in Loan.objects.all())
    outgoings = documents["bank statement"]["monthly_outgoings"] + owed
    spare, payment = documents["payslip"]["monthly_income"] - outgoings, amount / months
    return {
        "passed": payment <= spare,
        "monthly_payment": round(payment, 2),
        "spare_income": round(spare, 2),
    }


def _review(amount: Decimal) -> Approval:
    if amount <= SMALL_LOAN:
        return Approval(queue=QUEUE, deadline=timedelta(days=1))
    return Approval(queue=QUEUE, level=SENIOR, reviewers=2, deadline=timedelta(days=3))


@tool(effect="idempotent", approval=_review)
def grant_loan(ctx: ToolContext, amount: Amount, months: Months) -> str:
    """Open the loan and pay it out to the applicant."""
    with customer(ctx) as mine:
        terms = {"amount": amount, "months": months, **mine}
        Loan.objects.get_or_create(reference=ctx.idempotency_key, defaults=terms)
    return f"A loan of ${amount:,.2f} over {months} months has been paid out."


def follow_rules(turn: Turn) -> Reply | Call | list[Call] | str:
    last = turn.last
    if last.role == "user":
        return _read_request(turn, (last.content or "").lower())
    if last.outcome != "succeeded":
        return say(turn, f"I'm sorry, the loan cannot go ahead.\n\n> {last.content}")
    loan = turn.state["loan"]
    if last.tool == "gather_documents":
        show_plan(turn, PLAN, done=1)
        return [Call("check_credit"), Call("check_affordability", loan)]
    if last.tool == "grant_loan":
        show_plan(turn, PLAN, done=3)
        return say(turn, f"Good news. {last.content}")

    show_plan(turn, PLAN, done=2)
    credit, budget = turn.messages[-2].data, last.data
    figures = f"${budget['monthly_payment']} a month, against ${budget['spare_income']} to spare"
    if not (credit["passed"] and budget["passed"]):
        return say(turn, f"I'm sorry, the checks did not pass: it would cost {figures}.")
    reason = f"Both checks passed: it costs {figures}. I am asking for approval."
    return Reply(say(turn, reason), [Call("grant_loan", loan)])


def _read_request(turn: Turn, text: str) -> Call | str:
    term = re.search(r"(\d{1,3})\s*(month|year)", text)
    amount = re.search(
        r"(\d[\d,]{0,12}(?:\.\d\d?)?)(k\b)?", text.replace(term[0], "") if term else text
    )
    if amount is None:
        return say(turn, "How much would you like to borrow, and for how long?")
    turn.state["loan"] = {
        "amount": str(Decimal(amount[1].replace(",", "")) * (1000 if amount[2] else 1)),
        "months": int(term[1]) * (12 if term[2] == "year" else 1) if term else 36,
    }
    show_plan(turn, PLAN, done=0)
    return Call("gather_documents")


loans = Agent(
    "loans",
    description="Checks a loan application and pays it out.",
    examples=["I'd like to borrow $5,000", "Can I borrow $40,000 over 5 years?"],
    instructions=(
        "You handle loan applications. Gather the documents, run both checks, and grant the loan "
        "only if they pass. Sum up the checks when you do: reviewers read it."
    ),
    tools=[gather_documents, check_credit, check_affordability, grant_loan],
    **unless_a_model_is_set(follow_rules),
)
