"""One connection to Valkey that listens for all the open streams of a process."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar, Self

import redis.asyncio
from django.conf import settings

from agentstate.core import valkey


class Inbox:
    """Messages that have arrived.

    A None among them means that listening began or was interrupted.
    """

    def __init__(self) -> None:
        self._messages: set[bytes | None] = set()
        self._has_any = asyncio.Event()

    def put(self, message: bytes | None) -> None:
        self._messages.add(message)
        self._has_any.set()

    async def take(self, seconds: float) -> set[bytes | None]:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_any.wait()
        self._has_any.clear()
        taken, self._messages = self._messages, set()
        return taken


class Subscriptions:
    _by_loop: ClassVar[dict[asyncio.AbstractEventLoop, Any]] = {}

    @classmethod
    def of_this_loop(cls) -> Self:
        if (loop := asyncio.get_running_loop()) not in cls._by_loop:
            cls._by_loop[loop] = cls()
        found: Self = cls._by_loop[loop]
        return found

    def __init__(self) -> None:
        options = {"retry": None, "max_connections": 10_000, **valkey.TIMEOUTS}
        self.client = redis.asyncio.Redis.from_url(settings.REDIS_URL, **options)
        self._inboxes: dict[bytes, set[Inbox]] = {}
        self._connection: Any = None  # While it is listening.
        self._task = asyncio.create_task(self._listen_forever())

    async def add(self, inbox: Inbox, channels: list[bytes]) -> None:
        new = [channel for channel in channels if channel not in self._inboxes]
        for channel in channels:
            self._inboxes.setdefault(channel, set()).add(inbox)
        if not new:
            inbox.put(None)
        await self._send("SUBSCRIBE", new)

    async def remove(self, inbox: Inbox, channels: list[bytes]) -> None:
        for channel in channels:
            self._inboxes[channel].discard(inbox)
        unused = [channel for channel in {*channels} if not self._inboxes[channel]]
        for channel in unused:
            del self._inboxes[channel]
        await self._send("UNSUBSCRIBE", unused)

    async def _send(self, command: str, channels: list[bytes]) -> None:
        if channels and self._connection and self._connection.is_connected:
            with suppress(*valkey.OUTAGES):  # The reading fails too, and then all begins again.
                await self._connection.send_command(command, *channels)

    async def _listen_forever(self) -> None:
        try:
            while True:
                with suppress(*valkey.OUTAGES):
                    await self._listen()
                await asyncio.sleep(1)
                self._tell([*self._inboxes], None)
        finally:
            del self._by_loop[self._task.get_loop()]
            await self.client.aclose()

    async def _listen(self) -> None:
        """Read the connection. redis-py's PubSub fails if a stream subscribes while it
        reconnects."""
        connection = self.client.connection_pool.make_connection()
        try:
            await connection.connect()
            self._connection = connection
            await self._send("SUBSCRIBE", [*self._inboxes])
            while True:
                match await connection.read_response(timeout=60, push_request=True):
                    case [b"subscribe", channel, _]:
                        self._tell([channel], None)
                    case [b"message", channel, message]:
                        self._tell([channel], message)
        finally:
            self._connection = None
            await connection.disconnect(nowait=True)

    def _tell(self, channels: Iterable[bytes], message: bytes | None) -> None:
        for channel in channels:
            for inbox in self._inboxes.get(channel, ()):
                inbox.put(message)
