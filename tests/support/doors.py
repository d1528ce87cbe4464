"""Tools that can be undone. Each writes what it does in the bank's file."""

import json
from datetime import timedelta

from agentstate import (
    Agent,
    Approval,
    Call,
    DidNotHappen,
    Reply,
    Sensitive,
    ToolContext,
    sleep,
    tool,
)
from tests.support.bank import Bank

WEEK = timedelta(days=7)
# By tool and door, an exception to raise: before acting if it is DidNotHappen, and else after.
faults = {}


def act(ctx, verb, door):
    fault = faults.pop((verb, door), None)
    if isinstance(fault, DidNotHappen):
        raise fault
    Bank().pay(door, verb, ctx.idempotency_key)
    if fault:
        raise fault
    Bank().trip(f"{verb}{door}")
    return f"{verb} {door}"


def done(bank):
    return [f"{verb} {door}" for door, verb in bank.payments]


@tool
def close(ctx: ToolContext, door: str) -> str:
    return act(ctx, "close", door)


@tool(undo=close)
def open_door(ctx: ToolContext, door: str, why: str = "") -> str:
    return act(ctx, "open", door)


@tool(effect="idempotent")
def revoke(ctx: ToolContext, door: str) -> str:
    return act(ctx, "revoke", door)


@tool(undo=revoke, undo_after=WEEK)
def lend(ctx: ToolContext, door: str) -> str:
    return act(ctx, "lend", door)


@tool(approval=True, undo=revoke, undo_after=lambda days: timedelta(days=days) if days else None)
def grant(ctx: ToolContext, door: str, days: int = 7) -> str:
    return act(ctx, "grant", door)


@tool(approval=True)
def unlock(ctx: ToolContext, door: str) -> str:
    return act(ctx, "unlock", door)


@tool(approval=True, undo=unlock, undo_after=WEEK)
def suspend(ctx: ToolContext, door: str) -> str:
    return act(ctx, "suspend", door)


@tool(approval=Approval(confirm=True), undo=unlock, undo_after=WEEK)
def lock(ctx: ToolContext, door: str) -> str:
    return act(ctx, "lock", door)


@tool
def cancel(ctx: ToolContext, account: str, result: dict) -> str:
    seen = [account, result, ctx.user, ctx.context, ctx.state, ctx.conversation_id]
    return act(ctx, "cancel", json.dumps(seen))


@tool(undo=cancel, undo_after=WEEK)
def book(ctx: ToolContext, account: Sensitive[str], size: int = 1) -> dict:
    ctx.state["booked"] = True
    act(ctx, "book", account)
    return {"ticket": "T" * size}


@tool
def shout(ctx: ToolContext, door: str) -> str:
    return act(ctx, "shout", door)


def follow_script(turn):
    """Makes the calls that the message lists, one message each, and fails at "fail"."""
    if turn.last.role == "user":
        if not isinstance(turn.last.data, list):
            told = [[e.tool, e.undoes and e.undoes.tool, e.certain] for e in turn.effects]
            return json.dumps(told)
        turn.state["left"] = turn.last.data
    if not turn.state["left"]:
        del turn.state["left"]
        return "Done."
    step = turn.state["left"].pop(0)
    if step == "fail":
        raise RuntimeError("It fell over.")
    return Reply("As asked.", [Call(*step)])


TOOLS = [open_door, lend, grant, suspend, lock, book, shout, sleep]
porter = Agent("porter", step=follow_script, tools=TOOLS, version="3")
careful = Agent("careful", step=follow_script, tools=[*TOOLS, porter], undo_on_failure=True)


def at(tool_name, door="a", **more):
    return [tool_name, {"door": door, **more}]


def do(chat, *steps):
    """Have the agent make these calls, and give the id of the last."""
    chat.say([*steps])
    return chat.calls()[0]["id"]


def undo(person, call_id, **body):
    """Ask, let the workers work, and give the answer's status code."""
    status = person.request("POST", f"calls/{call_id}/undo/", body).status_code
    person.team.work()
    return status


def approved(chat, reviewer, *steps):
    call_id = do(chat, *steps)
    (request,) = chat.person.pending()
    assert reviewer.decide(request).status_code == 200
    chat.person.team.work()
    return call_id
