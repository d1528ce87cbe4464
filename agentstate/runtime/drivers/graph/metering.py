"""Charges the requests that a graph's own models make, and holds them to the monthly budget."""

import asyncio
import time
from typing import Any
from uuid import UUID

import genai_prices
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult

from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.llm import prices
from agentstate.runtime.llm.spending import Payer, Usage


class Meter(BaseCallbackHandler):
    raise_error = ignore_chain = True

    def __init__(self, payer: Payer) -> None:
        self._payer = payer
        self._began: dict[UUID, float] = {}

    @property
    def on_llm_new_token(self) -> Any:
        """On an event loop, LangChain would hand each token to a thread that ignores it."""
        return _ignore_on_a_loop if asyncio._get_running_loop() else super().on_llm_new_token

    @off_loop
    def on_chat_model_start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        self._payer.require_budget()
        self._began[run_id] = time.monotonic()

    @off_loop
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        now = time.monotonic()
        seconds = now - self._began.pop(run_id, now)
        for choices in filter(None, response.generations):
            message: Any = getattr(choices[0], "message", None)
            if counted := getattr(message, "usage_metadata", None):
                about = message.response_metadata
                model = str(about.get("model_name") or about.get("model") or "unknown")
                self._payer.charge(model, _usage(model, counted), seconds)


async def _ignore_on_a_loop(*args: Any, **kwargs: Any) -> None:
    pass


def _usage(model: str, counted: dict[str, Any]) -> Usage:
    read, written = (counted.get(f"{side}_token_details") or {} for side in ("input", "output"))
    tokens = {
        "input_tokens": counted["input_tokens"],
        "output_tokens": counted["output_tokens"],
        "cache_read_tokens": read.get("cache_read") or 0,
        "cache_write_tokens": read.get("cache_creation") or 0,
    }
    cost = prices.by_name(genai_prices.Usage(**tokens), model)
    return Usage(*tokens.values(), reasoning_tokens=written.get("reasoning") or 0, cost=cost)  # type: ignore[misc]
