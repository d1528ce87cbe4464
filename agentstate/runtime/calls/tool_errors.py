"""Turns a tool's exception into an outcome, a sentence and a traceback, without secrets."""

import traceback
from pathlib import Path

from agentstate.conversations.masks import Masks
from agentstate.core import errors, exact
from agentstate.runtime.calls import ledger
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.context import secrets
from agentstate.runtime.definitions.tools import DidNotHappen
from agentstate.runtime.models import Run, ToolCall
from agentstate_client import doubt

MAX_CAUSES, MAX_FRAMES = 5, 40
_OUR_FOLDER = str(Path(__file__).parent)  # The frames that call a tool say nothing about it.


def failure(call: ToolCall, error: BaseException, masks: Masks | None = None) -> Outcome:
    status = ledger.status_of_failure(call, doubt.signs(error))
    return Outcome(status, describe(error, call.run, masks), error=error)


def describe(error: BaseException, run: Run, masks: Masks | None = None) -> str:
    is_ours = isinstance(error, DidNotHappen)
    sentence = f"It did not happen. {error}".strip() if is_ours else errors.describe(error)
    said: str = secrets.redactor(run).redact(sentence)
    return (masks.mask_text(said) if masks else said)[:10_000]  # Cut last, to cut no value in two.


def traceback_of(call: ToolCall, error: BaseException) -> str:
    """The frames of an error and its causes. Messages are left out: they may quote private data."""
    parts: list[str] = []
    cause: BaseException | None = error
    while cause and len(parts) < MAX_CAUSES:
        frames = traceback.extract_tb(cause.__traceback__)
        shown = [frame for frame in frames if not frame.filename.startswith(_OUR_FOLDER)]
        lines = "".join(traceback.format_list(shown[-MAX_FRAMES:]))
        parts.insert(0, f"Traceback (most recent call last):\n{lines}{type(cause).__name__}")
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    whole = "\n\nThat led to:\n\n".join(parts)
    return str(exact.clean(secrets.redactor(call.run).redact(whole)))
