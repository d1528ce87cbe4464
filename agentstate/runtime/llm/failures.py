"""What a provider's error means for the run, in our words wherever its own could quote a key."""

import re
from datetime import timedelta

from pydantic_ai import exceptions as errors

from agentstate.runtime.errors import ModelUnusable, StepFailed, TryLater

LONGEST_RETRY_AFTER = 86_400
REFUSED = "The model's provider refused to answer this."
OUT_OF_TOKENS = "The model ran out of output tokens. Raise max_tokens in its model_settings."

_WEB_PAGE = re.compile(r"<(!doctype html|html|head|body|title|h1)\b", re.IGNORECASE)
# llama.cpp's words, and OpenAI's in a 429 for a request that alone passes the tokens a minute.
_TOO_LONG = re.compile(r"exceed_context_size_error|Request too large for")
# llama.cpp and Ollama answer 500 to an image for a model that has no eyes.
_UNSUPPORTED_INPUT = re.compile(r"image input|unsupported content", re.IGNORECASE)


class TooLong(Exception):
    """The provider says that the request does not fit the model's context."""


class Rejected(StepFailed):
    """The provider objects to something in the request."""


class NotFound(Rejected, ModelUnusable):
    """Usually a misspelt model. A gateway also answers 404 to a file that it cannot take."""


def explain(error: Exception) -> StepFailed | TryLater | TooLong:
    if isinstance(error, ExceptionGroup):  # Every model of a `FallbackModel` has failed.
        return min(map(explain, error.exceptions), key=_severity)
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    seconds = getattr(error, "retry_after", None)
    after = timedelta(seconds=min(seconds, LONGEST_RETRY_AFTER)) if seconds else None
    is_passing = bool(status and (status >= 500 or status in {408, 409}))
    if _is_too_long(error) or status == 413:
        return TooLong()
    if _WEB_PAGE.search(str(_said(body))[:2000]) and status != 429:
        sentence = f"A proxy or web server answered with error {status}, in the model's place."
        if is_passing:
            return TryLater(sentence, after=after)
        return ModelUnusable(f"{sentence} Check the provider's base URL, and any proxy on the way.")
    if isinstance(error, errors.ModelAuthenticationError) or status in {401, 403}:
        return ModelUnusable("The model's provider refused the API key. Check it, then retry.")
    if isinstance(error, errors.ModelQuotaExceededError):
        return ModelUnusable("The account at the model's provider has used up its quota.")
    if isinstance(error, errors.ContentFilterError):
        return StepFailed(REFUSED)
    if isinstance(error, errors.OutputTokenLimitExceeded):
        return StepFailed(OUT_OF_TOKENS)
    if status == 429:
        return TryLater("The model's provider is limiting requests.", after=after)
    if is_passing and not _UNSUPPORTED_INPUT.search(str(body)):
        return TryLater(f"The model's provider answered with error {status}.", after=after)
    if status or isinstance(error, errors.ModelRequestRejectedError | errors.UserError):
        kind = NotFound if status == 404 else Rejected
        return kind(f"The model's provider refused the request: {_said(body) or error}"[:1000])
    return TryLater("The connection to the model's provider failed.", after=after)


def _severity(failure: StepFailed | TryLater | TooLong) -> tuple[int, timedelta]:
    """A sort key for several models' failures. The most recoverable failure comes first."""
    if isinstance(failure, TryLater):
        return 0, failure.after or timedelta()
    if isinstance(failure, TooLong):
        return 1, timedelta()
    return (3 if isinstance(failure, ModelUnusable) else 2), timedelta()


def _is_too_long(error: Exception) -> bool:
    is_said = _TOO_LONG.search(str(getattr(error, "body", "")))
    return bool(is_said) or isinstance(error, errors.ModelContextWindowExceededError)


def _said(body: object) -> object:
    if isinstance(body, dict):
        return body.get("message") or _said(body.get("error")) or body
    return body
