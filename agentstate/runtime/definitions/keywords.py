"""Turns an unknown keyword argument into an error that says what to use instead."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., None])

# Mostly what other frameworks call things.
FOR_AGENT = {
    "system_prompt system prompt system_message instruction backstory role": "Use `instructions`.",
    "output_type result_type response_format response_model output_schema": "Use `output`.",
    "llm model_name model_id model_client": "Use `model`, such as 'anthropic:NAME'.",
    "temperature top_p seed reasoning_effort max_output_tokens": "Put it in `model_settings`.",
    "handoffs sub_agents subagents agents": "Put the other agents in `tools`.",
    "mcp_servers toolsets": "Put each `McpServer` in `tools`.",
    "functions": "Use `tools`.",
    "max_turns max_iter max_iterations recursion_limit": "Use `max_steps`.",
    "timeout max_execution_time": "Use `max_time`, a timedelta.",
    "deps deps_type context context_schema": "Send `context` with a message; read `ctx.context`.",
    "checkpointer session store": "Leave it out: every step is saved.",
    "memory": "Memory is on already. `memory_tokens=0` turns it off.",
    "interrupt_before interrupt_on approval": "Give the tool an `approval`.",
    "retries max_retries": "Give the tool a `retry`. Requests to a model are retried already.",
    "api_key base_url": "Set the provider's variables, or give `model` a pydantic-ai model.",
    "org orgs tenant tenants": "Use `organisations`.",
}
FOR_TOOL = {
    "needs_approval requires_approval require_approval approve": "Use `approval=True`.",
    "confirm requires_confirmation": "Use `approval=Approval(confirm=True)`.",
    "description description_override doc": "Describe it in the function's docstring.",
    "name_override": "Use `name`.",
    "retries max_retries max_attempts": "Use `retry=Retry(attempts=...)`.",
    "idempotent": "Use `effect='idempotent'`.",
    "read_only readonly": "Use `effect='read'`.",
    "args_schema schema parameters": "Annotate the function's parameters.",
    "takes_ctx": "Give the function a parameter `ctx: ToolContext`.",
    "sensitive": "Annotate the parameter or the result as `Sensitive[T]`.",
    "secrets": "Call `ctx.secret(NAME)` in the function.",
    "ttl cache_ttl": "Use `cache`, a timedelta.",
    "compensate compensation rollback revert": "Use `undo`.",
    "expires expires_after expiry": "Use `undo` with `undo_after`, a timedelta.",
}


def explained(name: str, advice: Mapping[str, str]) -> Callable[[F], F]:
    """Decorate an `__init__`. Each key of `advice` is a space-separated list of argument names."""

    def decorate(init: F) -> F:
        taken = list(inspect.signature(init).parameters)[1:]

        @wraps(init)
        def checked(*args: Any, **kwargs: Any) -> None:
            for given in kwargs:
                if given not in taken:
                    raise TypeError(f"{name} takes no `{given}`. {_instead(given, taken, advice)}")
            init(*args, **kwargs)

        return cast(F, checked)

    return decorate


def _instead(given: str, taken: Iterable[str], advice: Mapping[str, str]) -> str:
    for names, sentence in advice.items():
        if given in names.split():
            return sentence
    if near := difflib.get_close_matches(given, taken, n=1, cutoff=0.7):
        return f"Did you mean `{near[0]}`?"
    return f"It takes {', '.join(taken)}."
