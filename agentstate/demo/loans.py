"""A bank's loan agent. A small loan needs one reviewer; a large one needs two senior ones."""

from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from agentstate import Agent, Approval, Call, Reply, ToolContext, Turn, ask_user, tool
from agentstate.demo.models import Document, Loan
from agentstate.demo.rules import answer, asks, said, say, show_plan, unless_a_model_is_set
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


@asks
def follow_rules(turn: Turn) -> Reply | Call | list[Call] | str:
    last = turn.last
    if last.role == "user" and not said(turn, "I'd like a loan"):
        return say(turn, "With no model, I know only **I'd like a loan**.")
    if last.role == "user" or last.tool == "ask_user":
        amount = answer(turn, "How many dollars?", ["5000", "40000"], or_typed=r"\d{1,9}")
        months = answer(turn, "Over how many months?", ["12", "36", "60"], or_typed=r"\d{1,3}")
        turn.state["loan"] = {"amount": amount, "months": int(months)}
        show_plan(turn, PLAN, done=0)
        return Call("gather_documents")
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


loans = Agent(
    "loans",
    description="Checks a loan application and pays it out.",
    examples=["I'd like a loan"],
    instructions=(
        "You handle loan applications. Gather the documents, run both checks, and grant the loan "
        "only if they pass. Sum up the checks when you do: reviewers read it."
    ),
    tools=[gather_documents, check_credit, check_affordability, grant_loan, ask_user],
    **unless_a_model_is_set(follow_rules),
)
