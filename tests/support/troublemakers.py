"""Tools that harm the process they run in, and well-behaved neighbours for them."""

import asyncio
import ctypes
import os
import time
from datetime import timedelta

from agentstate import Agent, ToolContext, tool
from tests.support.agents import follow_script
from tests.support.bank import Bank


def _note(what, ctx=None):
    Bank().pay(what, os.getpid(), ctx.idempotency_key if ctx else "")


@tool(timeout=timedelta(minutes=2))
def pay_slowly(ctx: ToolContext, order: str) -> str:
    """Pays, and has its answer when the test makes a file of the order's name."""
    _note(order, ctx)
    while not (Bank().folder / order).exists():
        time.sleep(0.1)
    return "Paid."


@tool(effect="read")
def exit_reading() -> None:
    _note("exit_reading")
    os._exit(1)


@tool(isolated=True)
def exit_apart() -> None:
    os._exit(3)


@tool(isolated=True, approval=True)
def work_apart(ctx: ToolContext) -> int:
    ctx.progress(1, 2, partial="half")
    ctx.state["was"] = "apart"
    return os.getpid()


@tool(effect="read", isolated=True, timeout=timedelta(seconds=0.5))
def spin_apart() -> None:
    _note("spin_apart")
    ctypes.PyDLL(None).sleep(600)


@tool
def hold_the_lock(seconds: int) -> str:
    """As a slow regex does, without using a core. PyDLL keeps the global lock during a call."""
    _note("hold_the_lock")
    ctypes.PyDLL(None).sleep(seconds)
    return "Matched."


@tool(effect="read")
async def block_the_loop(seconds: int) -> int:
    time.sleep(seconds)
    return os.getpid()


@tool(timeout=timedelta(seconds=2))
async def pay_quickly(ctx: ToolContext, order: str) -> str:
    _note(order, ctx)
    await asyncio.sleep(1)
    return "Paid."


def exit_in_a_step(turn):
    _note("exit_in_a_step")
    os._exit(1)


TOOLS = [pay_slowly, exit_reading, exit_apart, work_apart, spin_apart, hold_the_lock]

troubled = Agent("troubled", step=follow_script, tools=[*TOOLS, block_the_loop, pay_quickly])
exiting = Agent("exiting", step=exit_in_a_step)
