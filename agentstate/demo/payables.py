"""Accounts payable: it has an invoice checked, asks what it is not sure of, and pays it once."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from agentstate import (
    Agent,
    Call,
    DidNotHappen,
    Reply,
    Sensitive,
    ToolContext,
    Turn,
    ask_user,
    tool,
)
from agentstate.accounts.models import Organisation
from agentstate.demo.models import Payment
from agentstate.demo.rules import Unanswered, answer, asks, said, say, unless_a_model_is_set
from agentstate.demo.samples import customer

VENDORS = {"Northwind Paper": "DE89370400440532013000"}
COST_CENTRES = ["Facilities", "Marketing", "Research"]
BILL = "A bill to pay"

Amount = Annotated[Decimal, Field(gt=0, max_digits=12, decimal_places=2)]


class Invoice(BaseModel, coerce_numbers_to_str=True, extra="forbid"):
    vendor: str
    invoice: str
    iban: Sensitive[str]
    amount: Amount
    cost_centre: str | None = None


class Verdict(BaseModel):
    may_be_paid: bool
    findings: list[str]


class Outcome(BaseModel):
    status: Literal["paid", "not paid", "waiting for an invoice"] = "not paid"
    amount: Decimal | None = None
    remarks: str


@tool(effect="read")
def open_invoice() -> Invoice:
    """Fetch the electronic invoice that is waiting in the mailbox."""
    iban = "DE89 3704 0044 0532 0130 00"
    return Invoice(
        vendor="Northwind Paper", invoice="NP-2291", iban=iban, amount=Decimal("1240.00")
    )


@tool(effect="read")
def check_vendor(ctx: ToolContext, name: str, iban: Sensitive[str]) -> dict[str, Any]:
    """Look a vendor up in the list of approved ones, and compare its IBAN with the one on file."""
    try:
        token = ctx.secret("erp")
    except LookupError:  # The demo's list is open to anyone.
        token = "guest"
    on_file = VENDORS.get(name.title())
    return {
        "approved": on_file is not None,
        "iban_matches": on_file == iban.replace(" ", "").upper(),
        "source": f"erp://vendors?token={token}",  # As careless as real systems: it gets masked.
    }


@tool(effect="read")
def find_payment(ctx: ToolContext, invoice: str) -> dict[str, bool]:
    """Look up whether anyone in the organisation has paid an invoice."""
    with ctx.database():
        return {"paid": Payment.objects.filter(invoice__iexact=invoice.strip()).exists()}


@tool(effect="transactional", approval=True)
def pay_invoice(
    ctx: ToolContext,
    invoice: Annotated[str, Field(max_length=100)],
    vendor: str,
    iban: Sensitive[str],
    amount: Amount,
    cost_centre: str,
) -> Outcome:
    """Pay an invoice that has been checked. Never guess its cost centre."""
    with customer(ctx) as mine:
        # Two members may ask at once. The second waits here, and then finds the first's payment.
        Organisation.objects.select_for_update(no_key=True).get(pk=mine["organisation_id"])
        if find_payment(ctx, invoice)["paid"]:
            raise DidNotHappen(f"Invoice {invoice} has been paid already.")
        Payment.objects.create(invoice=invoice.strip(), amount=amount, **mine)
    remarks = f"Paid {invoice} to {vendor} ({iban}), and booked it to {cost_centre}."
    return Outcome(status="paid", amount=amount, remarks=remarks)


def check_by_rules(turn: Turn) -> list[Call] | Verdict:
    if turn.last.role == "user":
        bill = turn.last.data
        vendor = {"name": bill["vendor"], "iban": bill["iban"]}
        return [Call("check_vendor", vendor), Call("find_payment", {"invoice": bill["invoice"]})]
    vendor, payment = (result.data for result in turn.messages[-2:])
    problems = ["It has been paid already."] if payment["paid"] else []
    if not vendor["approved"]:
        problems.append("The vendor is not an approved one.")
    elif not vendor["iban_matches"]:
        problems.append("The IBAN is not the one on file.")
    passed = ["The vendor is approved.", "The IBAN is the one on file.", "It has not been paid."]
    return Verdict(may_be_paid=not problems, findings=problems or passed)


def follow_rules(turn: Turn) -> Reply | Call | Outcome:
    step = _next_step(turn)
    return Outcome(remarks=step) if isinstance(step, str) else step


@asks
def _next_step(turn: Turn) -> Reply | Call | Outcome | str:
    last, state = turn.last, turn.state
    if last.role == "user":
        state |= {"bill": last.data if last.is_payload else None, "is_checked": False}
        if not (last.is_payload or last.attachments):
            hint = "Attach an invoice, or say “Pay the invoice in the mailbox”."
            if said(turn, "pay the invoice in the mailbox"):
                return Call("open_invoice")
            return Outcome(status="waiting for an invoice", remarks=hint)
    elif last.outcome != "succeeded":
        return last.content or ""
    elif last.tool == "pay_invoice":
        return Outcome(**last.data)  # As it ran: a reviewer may have changed the amount.
    elif last.tool == "open_invoice":
        state["bill"] = last.data
    elif last.tool == checker.name:
        if not last.data["may_be_paid"]:
            return " ".join(last.data["findings"])
        state["is_checked"] = True
    try:
        bill = Invoice.model_validate(_typed_in(turn) if state["bill"] is None else state["bill"])
    except ValidationError as error:
        wrong = ", ".join(".".join(map(str, problem["loc"])) for problem in error.errors())
        return f"This is no invoice that I can pay. Check: {wrong or 'all of it'}."
    if not state.get("is_checked"):
        return Call(checker.name, {"task": bill.model_dump_json()})
    question = "The invoice names no cost centre. Which one should bear it?"
    bill.cost_centre = bill.cost_centre or answer(turn, question, COST_CENTRES)
    reason = f"The invoice has passed its checks, so I am asking to pay {bill.vendor}."
    return Reply(say(turn, reason), [Call("pay_invoice", bill.model_dump(mode="json"))])


def _typed_in(turn: Turn) -> dict[str, str]:
    kind = "With no model I cannot read a file, so I ask. What is it?"
    if answer(turn, kind, [BILL, "A credit note", "Something else"]) != BILL:
        raise Unanswered("I pay only bills.")
    return {
        "vendor": answer(turn, "Which approved vendor is it from?", [*VENDORS]),
        "invoice": answer(turn, "What is its number?", or_typed=r"\S*\d\S*"),
        "iban": answer(turn, "Which IBAN does it give?", or_typed=r"(?i)[A-Z]{2}\d\d[\w ]{10,40}"),
        "amount": answer(turn, "What is its total? Write it as 1240.00.", or_typed=r"\d+\.\d\d"),
    }


checker = Agent(
    "invoice_checker",
    description="Checks one invoice. Give it the vendor, the invoice's number and the IBAN.",
    instructions=(
        "Check one invoice. It may be paid only if its vendor is approved, its IBAN is the one on "
        "file, and it has not been paid before."
    ),
    tools=[check_vendor, find_payment],
    output=Verdict,
    **unless_a_model_is_set(check_by_rules),
)

payables = Agent(
    "payables",
    description="Has an invoice checked, and pays it once. Attach one, or use the sample.",
    examples=["Pay the invoice in the mailbox"],
    instructions=lambda turn: (
        f"You handle invoices for {turn.user}: the one attached or sent, or the one in the mailbox "
        "if they ask for it. Have each checked before you pay it, and never pay a credit note. "
        f"Ask about whatever you are not sure of. The cost centres are {', '.join(COST_CENTRES)}. "
        "Say why when you ask for a payment: a reviewer reads it."
    ),
    tools=[open_invoice, checker, ask_user, pay_invoice],
    output=Outcome,
    **unless_a_model_is_set(follow_rules),
)
