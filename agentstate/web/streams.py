"""An open chat's server-sent events. An event's id is the last position that it carries, so a
browser that reconnects gets exactly what it lacks. Between events no connection is held."""

import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from uuid import UUID
from zoneinfo import ZoneInfo

from asgiref.sync import sync_to_async
from django.contrib.sessions.models import Session
from django.db import InterfaceError, OperationalError
from django.db.models import Exists, QuerySet
from django.db.models.expressions import Combinable
from django.http import StreamingHttpResponse
from django.template.loader import render_to_string
from django.utils import timezone

from accounts import scope
from accounts.models import Member
from agentstate.web import transcript
from agentstate.web.chats import branch_of
from agentstate.web.pages import Request, number, page, time_zone
from agentstate.web.text import encodable
from agentstate.web.transcript import Tail
from conversations import access
from conversations.models import Branch, Checkpoint
from runtime import live, runs

QUIET = 10  # Seconds without news of a change before the database is asked anyway.
IDLE = 50  # The same with no run under way. Proxies tend to cut a stream after 60.
BATCH = 200


@page()
def events(request: Request, pk: UUID) -> StreamingHttpResponse:
    seen = number(request.headers.get("Last-Event-ID")) or number(request.GET.get("after")) or 0
    session = request.session.session_key
    stream = Stream(request.user, session, branch_of(request, pk), time_zone(request), seen)
    headers = {"X-Accel-Buffering": "no"}
    return StreamingHttpResponse(stream.events(), content_type="text/event-stream", headers=headers)


@dataclass
class Stream:
    member: Member
    session: str | None
    branch: Branch
    zone: ZoneInfo
    position: int
    draft_key: str | None = None
    is_behind: bool = False
    is_idle: bool = False

    async def events(self) -> AsyncIterator[bytes]:
        checked = time.monotonic()
        async with live.Listener(
            self.branch.conversation_id, live.topic_of(self.member.pk)
        ) as listener:
            while True:
                quiet = IDLE if self.is_idle else QUIET
                notices = {live.CHANGED} if self.is_behind else await listener.wait(quiet)
                html: str | None = ""
                try:
                    if (
                        not notices
                        and await sync_to_async(self._is_still, thread_sensitive=False)()
                    ):
                        yield b":\n\n"
                        continue
                    if notices != {live.DRAFTED} or time.monotonic() > checked + QUIET:
                        checked = time.monotonic()
                        html = await sync_to_async(self._changes, thread_sensitive=False)()
                except (OperationalError, InterfaceError):
                    return  # The browser connects again.
                if html is None:
                    yield b"event: gone\ndata:\n\n"
                    return
                draft = await listener.draft(self.draft_key) if self.draft_key else {}
                html += await sync_to_async(_draft, thread_sensitive=False)(draft)
                lines = "".join(f"data: {line}\n" for line in re.split(r"\r\n|\r|\n", html))
                yield encodable(f"id: {self.position}\n{lines}\n").encode()

    def _changes(self) -> str | None:
        """None if the member is signed out, or the chat is deleted or no longer theirs to see."""
        with scope.of_member(self.member), timezone.override(self.zone):
            return self._render(Tail(self.branch)) if self._visible().exists() else None

    def _is_still(self) -> bool:
        """Most open chats are idle, and one query shows that far more cheaply than rendering."""
        if not self.is_idle:
            return False
        added = Checkpoint.objects.filter(branch=self.branch, position__gt=self.position)
        with scope.of_member(self.member):
            return self._visible(~Exists(added), ~Exists(runs.unfinished(self.branch))).exists()

    def _visible(self, *conditions: Combinable) -> QuerySet[Branch]:
        signed_in = Session.objects.filter(pk=self.session, expire_date__gt=timezone.now())
        active = Member.objects.filter(pk=self.member.pk, is_active=True)
        return Branch.objects.filter(
            Exists(signed_in), Exists(active), *conditions, pk=self.branch.pk
        )

    def _render(self, tail: Tail) -> str:
        last = min(tail.position, self.position + BATCH)
        context = {
            "conversation": self.branch.conversation,
            "branch": self.branch,
            "entries": transcript.between(self.branch, self.position, last, self.member),
            "tail": tail,
            "can_write": access.can_take_part(self.member, self.branch.conversation),
        }
        self.position, self.is_behind, self.draft_key = last, last < tail.position, tail.draft_key
        self.is_idle = not (tail.run or tail.queued)
        return render_to_string("chat/changes.html", context)


def _draft(draft: dict[str, str]) -> str:
    return render_to_string("chat/draft.html", draft)
