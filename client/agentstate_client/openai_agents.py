"""A session for the OpenAI Agents SDK, which also takes paused runs to the approval inbox."""

import asyncio
import base64
import hashlib
import json
import uuid
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

from agents import Agent, Runner, RunResult, RunState, SessionABC, SessionSettings
from agents.items import TResponseInputItem

from agentstate_client import approved_calls
from agentstate_client.client import AsyncClient, Client
from agentstate_client.errors import Pending
from agentstate_client.tools import Approval, Attempt, ToolOptions

Json = dict[str, Any]

PAGE = 1000
_ITEMS, _PAUSED = "items", "paused"


class Session(SessionABC):
    """`agent` is the name under which it shows in the pages."""

    def __init__(
        self,
        session_id: str,
        client: Client | AsyncClient,
        *,
        agent: str = "agents-sdk",
        session_settings: SessionSettings | None = None,
    ) -> None:
        self.session_id, self.session_settings = session_id, session_settings
        self._client, self._agent = client._blocking(), agent
        self._calls: dict[str, Json] = {}

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        latest = islice(
            self._latest(_ITEMS, limit or PAGE), None if limit is None else max(limit, 0)
        )
        items = [item for _, item in await asyncio.to_thread(list, latest)][::-1]
        self._note_calls(items)
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        self._note_calls(items)
        await self._add(_ITEMS, [(item, self._told(dict(item))) for item in items])

    async def pop_item(self) -> TResponseInputItem | None:
        for key, item in await asyncio.to_thread(list, islice(self._latest(_ITEMS, 1), 1)):
            await self._remove(key)
            return item  # type: ignore[no-any-return]
        return None

    async def clear_session(self) -> None:
        await self._request("DELETE", "threads/entries/", thread=self.session_id)

    async def submit(self, result: RunResult, approval: Approval | None = None) -> list[Json]:
        """Store a run that has paused on `needs_approval`, and file a request for each call."""
        if not result.interruptions:
            return []
        paused: Json = {
            "state": result.to_state().to_json(),
            "approval": (approval or Approval()).as_json(),
        }
        paused["calls"] = [
            [interruption.name, interruption.arguments, interruption.call_id]
            for interruption in result.interruptions
        ]
        (key,) = await self._add(_PAUSED, [(paused, None)])
        return await self._requests(key, paused)

    async def resume(self, agent: Agent[Any], **options: Any) -> RunResult | None:
        """Go on with the submitted run, once, in any process. `options` go to `Runner.run`.

        Raises `Pending` while a request is undecided, and gives None if no run is paused. If it
        pauses again, it is submitted again.
        """
        for key, paused in await asyncio.to_thread(list, islice(self._latest(_PAUSED, 1), 1)):
            requests = await self._requests(key, paused)
            if waiting := next(
                (request for request in requests if request["status"] == "pending"), None
            ):
                raise Pending(f"{waiting['tool']} waits for a decision.", waiting)
            state = await RunState.from_json(agent, paused["state"])
            approved: dict[str, Attempt] = {}
            for item, request in zip(state.get_interruptions(), requests, strict=True):
                if objection := _objection(request):
                    state.reject(item, rejection_message=objection)
                else:
                    state.approve(item)
                    if getattr(item.raw_item, "type", "") == "function_call":
                        approved[item.call_id or ""] = self._attempt_at(request)
            once = Attempt(self._terms, "resume_run", {"session": self.session_id, "pause": key})
            result = None
            if await asyncio.to_thread(once.begin):
                # If this raises, approved tools may have run: the outcome is left unknown.
                with once.holding(), approved_calls.through_ledger(approved):
                    options["hooks"] = approved_calls.Hooks(options.get("hooks"))
                    result = await Runner.run(agent, state, session=self, **options)
                await self.submit(result, Approval(**_terms(paused["approval"])))
                await asyncio.to_thread(once.succeed, "Resumed.")
            # The ledger closes the requests of the calls that it has had.
            in_ledger = {request.body["approved_in"]: request.call for request in approved.values()}
            for request in (request for request in requests if request["status"] == "approved"):
                if not in_ledger.get(request["id"]):
                    has_run = not (_objection(request) or request["id"] in in_ledger)
                    outcome = {"outcome": "executed" if has_run else "failed"}
                    await self._request("POST", f"approvals/{request['id']}/outcome/", outcome)
            await self._remove(key)
            return result
        return None

    @property
    def _terms(self) -> ToolOptions:
        return ToolOptions(self._client.request, None, "once", None, None, timedelta(), self._agent)

    def _attempt_at(self, request: Json) -> Attempt:
        attempt = Attempt(self._terms, request["tool"], request["arguments"])
        attempt.body["approved_in"] = request["id"]
        return attempt

    async def _requests(self, key: str, paused: Json) -> list[Json]:
        """File a request for each paused call. Filing again under the same key only looks it up."""
        about = paused["approval"] | {"thread": self.session_id, "agent": self._agent}
        return [
            await self._request(
                "POST",
                "approvals/",
                about | {"tool": tool or "tool", "arguments": _arguments(written)},
                idempotency_key=hashlib.sha256(f"{key}:{number}".encode()).hexdigest(),
            )
            for number, (tool, written, _) in enumerate(paused["calls"])
        ]

    def _latest(self, namespace: str, size: int) -> Iterator[tuple[str, Any]]:
        query: Json = {"namespace": namespace, "by_arrival": True, "limit": min(size, PAGE)}
        while True:
            page = self._client.read_thread(self.session_id, **query)
            for entry in page["entries"]:
                content = page["parts"][str(entry["added"][0])]
                yield entry["key"], json.loads(base64.b64decode(content))
                query["before_id"] = entry["id"]
            if len(page["entries"]) < query["limit"]:
                return

    async def _add(self, namespace: str, values: list[tuple[Any, Json | None]]) -> list[str]:
        entries: list[Json] = [
            {"is_head": True, "namespace": namespace, "key": uuid.uuid4().hex, "body": 0}
            | {"parts": [{"content": _encoded(value), "listed": True, "message": told}]}
            for value, told in values
        ]
        if entries:
            await asyncio.to_thread(
                self._client.extend_thread, self.session_id, self._agent, entries
            )
        return [entry["key"] for entry in entries]

    async def _remove(self, key: str) -> None:
        await self._request("POST", "threads/removal/", {"thread": self.session_id, "keys": [key]})

    async def _request(self, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(self._client.request, *args, **kwargs)

    def _note_calls(self, items: list[Any]) -> None:
        self._calls |= {
            item.get("call_id"): item for item in items if item.get("type") == "function_call"
        }

    def _told(self, item: Json) -> Json | None:
        if item.get("type") == "function_call_output":
            call = self._calls.get(item.get("call_id", ""), {})
            asked = {"tool": call.get("name"), "arguments": call.get("arguments")}
            answer = {"role": "tool", "id": item.get("call_id"), "content": _text(item["output"])}
            return asked | answer
        role = {"developer": "system"}.get(item.get("role", ""), item.get("role"))
        is_shown = role in {"user", "assistant", "system"}
        return {"role": role, "content": _text(item.get("content"))} if is_shown else None


def _objection(request: Json) -> str | None:
    """Why a call may not run, if so. The SDK cannot edit arguments, so the model calls again."""
    if request["status"] not in {"approved", "executed", "failed"}:
        why = next(
            (line["comment"] for line in reversed(request["history"]) if line["comment"]), ""
        )
        return f"Not run: the request was {request['status']}. {why}".strip()
    if any(line["kind"] == "edited" for line in request["history"]):
        return (
            f"Not run. A reviewer wants these arguments instead: {json.dumps(request['arguments'])}"
        )
    return None


def _terms(sent: Json) -> Json:
    seconds = sent.get("deadline_seconds")
    terms = {name: value for name, value in sent.items() if name != "deadline_seconds"}
    return terms | {"deadline": seconds and timedelta(seconds=seconds)}


def _arguments(written: str | None) -> Json:
    try:
        arguments = json.loads(written or "{}")
    except ValueError:
        arguments = written
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def _encoded(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return base64.b64encode(text.encode("utf-8", "surrogatepass")).decode()


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""
