"""Helpers for the demo's agents when they run on plain rules, with no model.

Rules cannot understand English. So they act only on a message that matches a pattern in full, and
otherwise they ask.
"""

import functools
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from django.conf import settings

from agentstate import Call, Turn
from agentstate.runtime.definitions.agents import Step
from agentstate.runtime.definitions.builtin import MAX_CHOICES

T = TypeVar("T")
PACE = 0.025  # Seconds a word: about a model's.


class Unanswered(Exception):
    """Ends a step early.

    Its argument is the step's result: a question, or a reply that gives up.
    """


def unless_a_model_is_set(step: Step) -> dict[str, Any]:
    vars(step)["stands_in_for_a_model"] = True  # The chat page then says so.
    return {} if settings.AGENTSTATE_MODEL else {"step": step}


def said(turn: Turn, pattern: str) -> re.Match[str] | None:
    """Match the user's whole message, so that a "not" in it cannot be overlooked."""
    text = " ".join((turn.last.content or "").replace("\u2019", "'").split())
    return re.fullmatch(rf"(?i:please |can you )?(?:{pattern})[.?!]*", text, re.IGNORECASE)


def asks(step: Callable[[Turn], T]) -> Callable[[Turn], T]:
    """Decorate a step that calls `answer`. The step runs again from its start after each answer."""

    @functools.wraps(step)
    def asking(turn: Turn) -> Any:
        if turn.last.role == "user":
            turn.state["answers"] = {}
        try:
            return step(turn)
        except Unanswered as stop:
            return stop.args[0]

    return asking


def answer(turn: Turn, question: str, choices: Sequence[str] = (), or_typed: str = "") -> str:
    """Ask for one of the choices, or text that matches `or_typed`.

    Any other answer ends the run.
    """
    answers = turn.state.setdefault("answers", {})
    if question in answers:
        return str(answers[question])
    if turn.last.tool != "ask_user" or turn.state.pop("question", None) != question:
        turn.state["question"] = question
        offered = [choice for choice in choices if len(choice) <= 500][:MAX_CHOICES]
        raise Unanswered(Call("ask_user", {"question": question, "choices": offered}))
    text = (turn.last.content or "").strip()
    if turn.last.outcome == "succeeded" and text:
        alike = [choice for choice in choices if choice.casefold() == text.casefold()]
        if text in choices or len(alike) == 1 or re.fullmatch(or_typed, text):
            return str(answers.setdefault(question, alike[0] if len(alike) == 1 else text))
    raise Unanswered("That is not an answer that I can use, so I have stopped and done nothing.")


def say(turn: Turn, text: str) -> str:
    for word in re.findall(r"\S+\s*", text):
        turn.write(word)
        time.sleep(PACE)
    return text


def show_plan(turn: Turn, steps: list[str], *, done: int) -> None:
    turn.state["plan"] = [{"step": step, "done": n < done} for n, step in enumerate(steps)]


def escaped(text: str) -> str:
    """For Markdown."""
    return re.sub(r"([\\|*_`\[$~])", r"\\\1", " ".join(text.split()))
