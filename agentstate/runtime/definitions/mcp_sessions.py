"""Each member has a session of their own with an MCP server, in each chat.

A session lives in the worker that opened it, and a row says that it exists. When the chat goes on
in another worker, that one passes its calls on through Valkey.
"""

import asyncio
import base64
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings

from agentstate.accounts.models import Member
from agentstate.conversations.messages import File
from agentstate.core import encryption, valkey
from agentstate.core.exact import Json
from agentstate.core.subscriptions import Inbox, Subscriptions
from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.definitions.mcp_connections import LOOP, Connection, Endpoint, SessionLost
from agentstate.runtime.definitions.mcp_results import TO_READ_LINKS, McpError
from agentstate.runtime.definitions.tools import DidNotHappen, ToolContext
from agentstate.runtime.models import McpSession, Run

MAX_SESSIONS = 32  # With one server, in one worker.
IDLE = 30 * 60  # Seconds. A session is kept for longer while its chat has an unfinished run.
_TO_LISTEN_AGAIN = 3  # Seconds that its worker has after a break in its connection to Valkey.
_ERRORS = [SessionLost, DidNotHappen, TimeoutError, ConnectionError, McpError]

_open: dict[str, "_Session"] = {}  # This process's, by their channels.


def call(endpoint: Endpoint, ctx: ToolContext, **request: Any) -> str | list[str | File]:
    """Call a tool in the user's session. `request` has the arguments of `Connection.call`."""
    rows = McpSession.objects.filter(
        conversation=uuid.UUID(ctx.conversation_id), server=endpoint.server
    )
    with ctx.database():
        session_id = rows.values_list("pk", flat=True).first()
    if session_id is None:
        session = event_loops.wait_for(_Session.begin(endpoint, lambda: _is_at_work(ctx)), LOOP)
        if not session.connection.has_session:  # The server keeps nothing between calls.
            return _result(event_loops.wait_for(session.answer(request, is_last=True), LOOP))
        if (session_id := _register(session.id, endpoint, ctx)) != session.id:
            event_loops.wait_for(session.close(), LOOP)  # A call beside this one was first.
    channel = _channel(session_id, endpoint)
    if here := _open.get(channel):
        answer = event_loops.wait_for(here.answer(request), LOOP)
    else:
        answer = _ask_its_worker(channel, request, endpoint.timeout)
    if answer.get("error") == SessionLost.__name__:  # Now that the agent is told.
        with ctx.database():
            rows.filter(pk=session_id).delete()
    return _result(answer)


def _register(session_id: uuid.UUID, endpoint: Endpoint, ctx: ToolContext) -> uuid.UUID:
    with ctx.database():
        member = Member.objects.get(username=ctx.user)
        row, _ = McpSession.objects.get_or_create(
            conversation_id=ctx.conversation_id,
            owner=member,
            server=endpoint.server,
            defaults={"id": session_id, "organisation_id": member.organisation_id},
        )
    return row.pk


def _is_at_work(ctx: ToolContext) -> bool:
    with ctx.database():
        return Run.objects.filter(
            conversation=uuid.UUID(ctx.conversation_id), finished_at=None
        ).exists()


def _channel(session_id: uuid.UUID, endpoint: Endpoint) -> str:
    """The session's Valkey channel. It depends on the credentials, so a changed secret ends it."""
    return f"agentstate:mcp:{uuid.uuid5(session_id, endpoint.credentials)}"


class _Session:
    def __init__(self, endpoint: Endpoint, is_needed: Callable[[], bool]) -> None:
        self.id, self.connection, self._is_needed = uuid.uuid4(), Connection(endpoint), is_needed
        self.channel, self.server = _channel(self.id, endpoint), endpoint.server
        self.calls, self.used_at = 1, time.monotonic()  # Opening it counts as a call.
        self._inbox = Inbox()
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    async def begin(cls, endpoint: Endpoint, is_needed: Callable[[], bool]) -> "_Session":
        others = [
            session
            for session in _open.values()
            if session.server == endpoint.server and session.connection.has_session
        ]
        resting = [session for session in others if not session.calls]
        if len(others) >= MAX_SESSIONS and not resting:
            raise DidNotHappen(f"All {MAX_SESSIONS} sessions with the MCP server are busy.")
        session = cls(endpoint, is_needed)
        _open[session.channel] = session
        if len(others) >= MAX_SESSIONS:
            await min(resting, key=lambda session: session.used_at).close()
        try:
            await session.connection.client()
        except Exception as error:
            await session.close()
            cause = session.connection.cause(error)
            raise DidNotHappen(f"The MCP server cannot be reached ({cause}).") from None
        if session.connection.has_session:
            session._start(session._serve())
        session.calls = 0
        return session

    async def answer(self, request: Json, *, is_last: bool = False) -> Json:
        """Make the call, and return its result or error as JSON, which can be sent to another
        worker.
        """
        self.calls += 1
        try:
            returned = await self.connection.call(**request)
        except Exception as error:
            kind = next((kind for kind in _ERRORS if isinstance(error, kind)), McpError)
            return {"error": kind.__name__, "message": str(error)}
        finally:
            self.calls, self.used_at = self.calls - 1, time.monotonic()
            if is_last:
                await self.close()
        return {"result": returned if isinstance(returned, str) else [*map(_packed, returned)]}

    async def close(self) -> None:
        _open.pop(self.channel, None)
        self.connection.close()
        self._inbox.put(None)

    def _start(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self) -> None:
        """Serve other workers' calls until the session ends or has been idle for too long."""
        subscriptions = Subscriptions.of_this_loop() if settings.REDIS_URL else None
        if subscriptions:
            await subscriptions.add(self._inbox, [self.channel.encode()])
        try:
            while self.connection.is_open and not await self._has_idled():
                for message in filter(None, await self._inbox.take(min(IDLE, 60))):
                    self._start(self._answer_worker(encryption.decrypt(message.decode())))
        finally:
            await self.close()
            if subscriptions:
                await subscriptions.remove(self._inbox, [self.channel.encode()])

    async def _has_idled(self) -> bool:
        def is_idle() -> bool:
            return not self.calls and time.monotonic() > self.used_at + IDLE

        if is_idle() and await asyncio.to_thread(self._is_needed):
            self.used_at = time.monotonic()
        return is_idle()

    async def _answer_worker(self, message: Json) -> None:
        if time.time() > message["until"]:  # This worker was frozen, and the other has given up.
            return
        answer = encryption.encrypt(await self.answer(message["request"]))
        with suppress(*valkey.OUTAGES):
            async with Subscriptions.of_this_loop().client.pipeline() as pipeline:
                pipeline.rpush(message["reply"], answer)
                pipeline.expire(message["reply"], 60)
                await pipeline.execute()


def _ask_its_worker(channel: str, request: Json, timeout: float) -> Json:
    reply, until = f"{channel}:{uuid.uuid4()}", time.time() + 2 * timeout + TO_READ_LINKS
    message = encryption.encrypt({"request": request, "reply": reply, "until": until})
    if not (settings.REDIS_URL and _has_listener(channel) and _publish(channel, message)):
        return {"error": SessionLost.__name__, "message": ""}
    while time.time() < until:
        try:
            is_alive = _has_listener(channel)
            popped: Any = valkey.client().blpop([reply], timeout=0.5)
        except (DidNotHappen, *valkey.OUTAGES):
            time.sleep(1)
            continue
        if popped:
            return dict(encryption.decrypt(popped[1].decode()))
        if not is_alive:
            break
    raise ConnectionError("The worker that has the session with the MCP server did not answer.")


def _has_listener(channel: str) -> bool:
    for _ in range(_TO_LISTEN_AGAIN * 10):
        try:
            counts: Any = valkey.client().pubsub_numsub(channel)
        except valkey.OUTAGES:
            raise DidNotHappen("The MCP server's session cannot be reached just now.") from None
        if counts[0][1]:
            return True
        time.sleep(0.1)
    return False


def _publish(channel: str, message: str) -> bool:
    """Publish with no retry: after an error, the message may already have been delivered."""
    return bool(valkey.client().publish(channel, message))


def _packed(part: str | File) -> str | list[str]:
    if isinstance(part, str):
        return part
    assert isinstance(part.content, bytes)
    return [part.name, base64.b64encode(part.content).decode()]


def _result(answer: Json) -> str | list[str | File]:
    if "error" in answer:
        raise next(kind for kind in _ERRORS if kind.__name__ == answer["error"])(answer["message"])
    if isinstance(result := answer["result"], str):
        return result
    return [
        part if isinstance(part, str) else File(part[0], base64.b64decode(part[1]))
        for part in result
    ]
