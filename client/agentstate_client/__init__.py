"""Talks to an agentstate server. The modules `langgraph` and `openai_agents` need their extras."""

from agentstate_client.client import AsyncClient, Client
from agentstate_client.errors import (
    AlreadyDone,
    ApiError,
    CallFailed,
    DidNotHappen,
    OutcomeUnknown,
    Pending,
)
from agentstate_client.tools import Approval, idempotency_key

__all__ = [
    "AlreadyDone",
    "ApiError",
    "Approval",
    "AsyncClient",
    "CallFailed",
    "Client",
    "DidNotHappen",
    "OutcomeUnknown",
    "Pending",
    "idempotency_key",
]
