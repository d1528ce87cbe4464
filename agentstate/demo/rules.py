"""What the demo's agents share when they run on plain rules, with no model."""

import re
import time
from typing import Any

from django.conf import settings

from agentstate import Turn
from agentstate.runtime.definitions.agents import Step

PACE = 0.025  # Seconds a word: about a model's.


def unless_a_model_is_set(step: Step) -> dict[str, Any]:
    return {} if settings.AGENTSTATE_MODEL else {"step": step}


def runs_on_rules(step: Step | None) -> bool:
    return getattr(step, "__module__", "").startswith("agentstate.demo.")


def say(turn: Turn, text: str) -> str:
    for word in re.findall(r"\S+\s*", text):
        turn.write(word)
        time.sleep(PACE)
    return text
