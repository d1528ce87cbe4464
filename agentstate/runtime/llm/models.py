"""An agent's model: what it can take, and the settings that it is asked with."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

import httpx
import httpx2
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import infer_provider_class

from agentstate.accounts.models import ModelConnection
from agentstate.conversations.extraction.kinds import PDF
from agentstate.core import encryption
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.errors import ModelUnusable
from agentstate.runtime.llm.attachments import Abilities

SILENCE = 300  # Seconds without a byte before a request counts as cut.
OLLAMAS_PORT = 11434
ADDRESSES = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
}

_READS_PDFS = re.compile(r"gpt-(4[o.]|[5-9])|\bo[1-9]\b|claude|gemini")


def of(agent: Agent) -> Model:
    chosen = agent.chosen_model
    assert chosen
    if isinstance(chosen, ModelConnection):
        return _connected(str(chosen), chosen.base_url, chosen.api_key)
    return named(chosen) if isinstance(chosen, str) else chosen


@cache
def named(name: str) -> Model:
    with _unusable(name):
        return infer_model(name)


@lru_cache(maxsize=256)
def _connected(name: str, base_url: str, encrypted_key: str) -> Model:
    """Build a model. The address and key are always passed, so the operator's variables are not
    used.
    """

    def provider(kind: str) -> Any:
        key = encryption.decrypt(encrypted_key) or "none"
        # No redirects, since only its own address is checked.
        client = httpx2.AsyncClient(follow_redirects=False, timeout=SILENCE)
        made: Any = infer_provider_class(kind)
        return made(api_key=key, base_url=base_url or ADDRESSES[kind], http_client=client)

    with _unusable(name):
        return infer_model(name, provider)


@contextmanager
def _unusable(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())
        raise ModelUnusable(f"The model {name} cannot be used: {cause}") from error


def settings(agent: Agent, *, cache: bool) -> Any:
    """`cache` sets the breakpoints that Anthropic needs. It costs extra if nothing follows."""
    model = of(agent)
    ours: dict[str, Any] = {"timeout": SILENCE, "max_retries": 0}
    if cache:
        ours["cache"] = True
    if any(_is_a(member, "OpenAIResponsesModel") for member in _members(model)):
        ours["openai_store"] = False  # A copy there is beyond the reach of erasure and retention.
    return ours | dict(model.settings or {}) | agent.model_settings


def abilities(model: Model) -> Abilities:
    """Which files the primary model accepts. A fallback model refuses those that it cannot take."""
    first = _members(model)[0]
    profile: Any = first.profile
    pdfs = profile.get("supports_document_input", True) and not is_ollama(first)
    pdfs = pdfs and PDF in profile.get("supported_document_media_types", {PDF})
    # Anything may be behind OpenAI's protocol, and some servers drop a file without a word.
    is_unknown = _is_a(first, "OpenAIChatModel") and not _READS_PDFS.search(first.model_name)
    images = profile.get("supports_image_input", True)
    return Abilities(images, pdfs and not is_unknown)


def is_ollama(model: Model) -> bool:
    return model.system == "ollama" or urlsplit(model.base_url or "").port == OLLAMAS_PORT


def ollama_context_size(model: Model) -> int | None:
    """A loaded Ollama model's context size in tokens. Ollama silently truncates a longer prompt."""
    if is_ollama(model):
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            root = str(model.base_url).rstrip("/").removesuffix("/v1")
            loaded = httpx.get(f"{root}/api/ps", timeout=10).json()["models"]
            sizes = {
                entry["name"].removesuffix(":latest"): entry["context_length"] for entry in loaded
            }
            return int(sizes[model.model_name.removesuffix(":latest")])
    return None


def _members(model: Model) -> list[Model]:
    """The models behind wrappers and fallbacks."""
    if isinstance(model, FallbackModel):
        return [member for inner in model.models for member in _members(inner)]
    return _members(model.wrapped) if isinstance(model, WrapperModel) else [model]


def _is_a(model: Model, name: str) -> bool:
    """By name, since importing a provider's class loads its whole SDK."""
    return any(kind.__name__ == name for kind in type(model).__mro__)
