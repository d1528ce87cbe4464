"""Tells open streams, through Valkey, what has changed; and carries replies while they are written.

Nothing here is needed for correctness. A background thread sends it, so a step neither waits for
Valkey nor fails with it, and a burst of changes becomes one notice.
"""

import atexit
import json
import threading
from contextlib import suppress
from functools import cache
from typing import Any, Self
from uuid import UUID, uuid5

from django.conf import settings
from django.db import transaction

from agentstate.core import valkey
from agentstate.core.subscriptions import Inbox, Subscriptions

INTERVAL = 0.03
DRAFT_SECONDS = 300
MAX_EVENTS = 10_000
NO_EVENT = "0-0"
CHANGED, DRAFTED = b"changed", b"drafted"


class Draft:
    """A reply while it is written. Each attempt at each step has a key of its own."""

    def __init__(self, topic: UUID | None = None, key: str = "") -> None:
        self.topic, self.key = topic, key
        self.text = self.reasoning = ""
        self.about: dict[str, str] = {}  # From a graph: the message's id, and its node.

    @staticmethod
    def key_for(run_id: UUID, epoch: int, position: int) -> str:
        return f"agentstate:draft:{run_id}:{epoch}:{position}"

    @staticmethod
    def read(key: str) -> dict[str, str]:
        """The draft's `text` and `reasoning` so far. Empty if there is no draft."""
        with suppress(*valkey.OUTAGES):
            written: Any = settings.REDIS_URL and valkey.client().get(key)
            return dict(json.loads(written or "{}"))
        return {}

    def write(self, text: str = "", reasoning: str = "") -> None:
        # Some streams hold a word back until the next one begins.
        is_first = bool(text) and len(self.text) <= 16 and len(self.text.split()) < 2
        self.text += text
        self.reasoning += reasoning
        if self.topic:
            _publisher().add(self.topic, self, urgent=is_first)


def add_event(topic: UUID, run_id: UUID, event: Any) -> None:
    """Pass on something that a graph streams. It is sent at once, to precede the run's end."""
    with suppress(*valkey.OUTAGES), valkey.client().pipeline(False) as pipeline:
        pipeline.xadd(_events(run_id), {"event": json.dumps(event)}, maxlen=MAX_EVENTS)
        pipeline.expire(_events(run_id), DRAFT_SECONDS)
        pipeline.publish(_channel(topic), DRAFTED)
        pipeline.execute()


def last_event(run_id: UUID) -> str:
    with suppress(*valkey.OUTAGES):
        latest: Any = valkey.client().xrevrange(_events(run_id), count=1)
        for number, _ in latest:
            return str(number.decode())
    return NO_EVENT


def started(run_id: UUID, epoch: int) -> bytes:
    """The notice that a worker has claimed a queued run. A chat page need not render for it."""
    return f"started {run_id} {epoch}".encode()


def queued(run_id: UUID) -> bytes:
    """The notice that a message was accepted. That is no news to a stream of its own run."""
    return f"queued {run_id}".encode()


def tells_of_change(notice: bytes) -> bool:
    """False for the notices that change nothing on a chat page but its draft."""
    return notice != DRAFTED and not notice.startswith(b"started ")


def topic_of(member_id: int) -> UUID:
    return UUID(int=member_id)


def rights_topic(organisation_id: int) -> UUID:
    return uuid5(UUID(int=organisation_id), "rights")


def notify(topic: UUID, notice: bytes = CHANGED, *, urgent: bool = False) -> None:
    """Say that a conversation, an approval request, a member or a right has changed."""
    _publisher().add(topic, notice, urgent=urgent)


def notify_on_commit(topic: UUID, notice: bytes = CHANGED, *, urgent: bool = False) -> None:
    transaction.on_commit(lambda: notify(topic, notice, urgent=urgent))


def notify_caller_on_commit(run_id: UUID) -> None:
    """Tell the MCP client that waits for a gateway call, at once, and of nothing else."""
    notify_on_commit(caller_topic(run_id), urgent=True)


def caller_topic(run_id: UUID) -> UUID:
    return uuid5(run_id, "caller")


class Listener:
    """Waits for notices on some topics. While Valkey is down, each wait ends after a second."""

    def __init__(self, *topics: UUID) -> None:
        self._channels = [_channel(topic).encode() for topic in topics]
        self._inbox, self._subscriptions = Inbox(), Subscriptions.of_this_loop()

    async def __aenter__(self) -> Self:
        await self._subscriptions.add(self._inbox, self._channels)
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._subscriptions.remove(self._inbox, self._channels)

    async def wait(self, seconds: float) -> set[bytes]:
        """Return the notices that came. After any break in listening they include CHANGED."""
        return {notice or CHANGED for notice in await self._inbox.take(seconds)}

    async def draft(self, key: str) -> dict[str, str]:
        try:
            return dict(json.loads(await self._subscriptions.client.get(key) or "{}"))
        except valkey.OUTAGES:
            return {}

    async def events(self, run_id: UUID, after: str) -> list[tuple[str, Any]]:
        try:
            found: Any = await self._subscriptions.client.xrange(_events(run_id), f"({after}")
        except valkey.OUTAGES:
            return []
        return [(number.decode(), json.loads(entry[b"event"])) for number, entry in found]


class _Publisher:
    def __init__(self) -> None:
        self._pending: dict[tuple[UUID, Draft | bytes], None] = {}
        self._ready, self._urgent = threading.Condition(), threading.Event()
        self._sending = threading.Lock()
        threading.Thread(target=self._publish_forever, name="live", daemon=True).start()
        atexit.register(self._publish)  # A command may end just after its change.

    def add(self, topic: UUID, news: Draft | bytes, *, urgent: bool = False) -> None:
        with self._ready:
            self._pending[topic, news] = None
            self._ready.notify()
        if urgent:
            self._urgent.set()

    def _publish_forever(self) -> None:
        while True:
            with self._ready:
                self._ready.wait_for(lambda: self._pending)
            self._publish()
            # A burst is gathered up, but a reply's first words go out at once.
            self._urgent.wait(INTERVAL)
            self._urgent.clear()

    def _publish(self) -> None:
        with self._sending:
            with self._ready:
                pending, self._pending = self._pending, {}
            if not (pending and settings.REDIS_URL):
                return
            with suppress(*valkey.OUTAGES), valkey.client().pipeline(False) as pipeline:
                for topic, news in pending:
                    if isinstance(news, Draft):
                        written = {"text": news.text, "reasoning": news.reasoning} | news.about
                        pipeline.set(news.key, json.dumps(written), ex=DRAFT_SECONDS)
                    pipeline.publish(_channel(topic), news if isinstance(news, bytes) else DRAFTED)
                pipeline.execute()


_first_publisher, _starting = cache(_Publisher), threading.Lock()


def _publisher() -> _Publisher:
    with _starting:  # `cache` alone lets two threads each make one.
        return _first_publisher()


def _events(run_id: UUID) -> str:
    return f"agentstate:events:{run_id}"


def _channel(topic: UUID) -> str:
    return f"agentstate:live:{topic}"
