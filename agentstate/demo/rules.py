"""What the demo's agents share when they run on plain rules, with no model."""

import re
import time
from typing import Any

from django.conf import settings

from agentstate import Turn
from agentstate.runtime.definitions.agents import Step

PACE = 0.025  # Seconds a word: about a model's.


def unless_a_model_is_set(step: Step) -> dict[str, Any]:
    vars(step)["stands_in_for_a_model"] = True  # The chat page then says so.
    return {} if settings.AGENTSTATE_MODEL else {"step": step}


def say(turn: Turn, text: str) -> str:
    for word in re.findall(r"\S+\s*", text):
        turn.write(word)
        time.sleep(PACE)
    return text


def show_plan(turn: Turn, steps: list[str], *, done: int) -> None:
    turn.state["plan"] = [{"step": step, "done": n < done} for n, step in enumerate(steps)]
