"""An open chat's server-sent events. An event's id is the last position that it carries, so a
browser that reconnects gets exactly what it lacks. Between events no connection is held."""

import random
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.http import StreamingHttpResponse
from django.template.loader import render_to_string
from django.utils import timezone

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import access, library, unread
from agentstate.conversations.models import Branch
from agentstate.core import activity
from agentstate.core.connections import prepared_statements
from agentstate.core.database import OUTAGES
from agentstate.http import sse
from agentstate.http.thread_pool import in_thread
from agentstate.runtime.calls.actions import Action
from agentstate.runtime.context import outline
from agentstate.runtime.context.outline import Outline
from agentstate.runtime.reporting import live
from agentstate.web.chat.chats import branch_of
from agentstate.web.common import markup, transcript
from agentstate.web.common.pages import Request, number, page, time_zone
from agentstate.web.common.text import encodable
from agentstate.web.common.transcript import Tail

QUIET = 10  # Seconds without news of a change before the database is asked anyway.
# With no run under way it asks less often, and at random, so that streams do not ask together.
IDLE = 55
HEARTBEAT = 6  # Seconds. A page that hears nothing for longer connects again: see stream.js.
BATCH = 200
FOR_A_DRAFT = 0.1  # Seconds of rendering: it is done again for every few words.


@page()
def events(request: Request, pk: UUID) -> StreamingHttpResponse:
    seen = number(request.headers.get("Last-Event-ID")) or number(request.GET.get("after")) or 0
    session = request.session.session_key
    branch = branch_of(request, pk)
    right = request.GET.get("as") or access.right_of(request.user, branch.conversation)
    stream = Stream(request.user, session, branch, right, time_zone(request), seen)
    return sse.response(stream.events())


@dataclass
class Stream:
    member: Member
    session: str | None
    branch: Branch
    right: str | None  # What the page was made for.
    zone: ZoneInfo
    position: int
    draft_key: str | None = None
    draft_lines: list[str] = field(default_factory=list)
    is_behind: bool = False
    undos_shown: set[tuple[Any, ...]] = field(default_factory=set)
    at_rest: Outline | None = None  # What was last shown, if no run was under way.
    idle_since: bytes | None = None  # If the installation was idle at the last look.

    async def events(self) -> AsyncIterator[str]:
        topics = [self.branch.conversation_id, live.topic_of(self.member.pk)]
        checked = sent = time.monotonic()
        patience = IDLE * random.uniform(0.6, 1)
        async with live.Listener(*topics) as listener:
            while True:
                until_heartbeat = max(sent + HEARTBEAT - time.monotonic(), 0.01)
                notices = {live.CHANGED} if self.is_behind else await listener.wait(until_heartbeat)
                html: str | None = ""
                is_due = time.monotonic() > checked + (patience if self.at_rest else QUIET)
                if any(map(live.tells_of_change, notices)) or is_due:
                    checked = time.monotonic()
                    try:
                        html = await in_thread(self._changes, bool(notices))
                    except OUTAGES:
                        return  # The browser connects again.
                if html is None:
                    yield sse.event(name="gone")
                    return
                draft = await listener.draft(self.draft_key) if self.draft_key else {}
                if html or draft:
                    written = await in_thread(_draft, draft) if draft else _draft({})
                    news = "\n".join([html, *self._changed_lines(written)])
                    yield sse.event(encodable(news), event_id=self.position)
                elif time.monotonic() >= sent + HEARTBEAT:
                    yield sse.event(name="heartbeat")
                else:
                    continue
                sent = time.monotonic()

    def _changed_lines(self, draft: str) -> list[str]:
        """The number of unchanged lines in the draft, then the rest. chat.js puts them together.

        Sending the whole draft for every few words would leave a slow connection ever further
        behind.
        """
        before, self.draft_lines = self.draft_lines, sse.lines(draft)
        pairs = zip(before, self.draft_lines, strict=False)
        kept = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return [f"<!--draft {kept}-->", *self.draft_lines[kept:]]

    @prepared_statements()
    def _changes(self, is_told: bool) -> str | None:
        """The HTML of what is new. None if the member's right has changed, or the chat is gone."""
        if self.at_rest and not is_told:
            seen, self.idle_since = self.idle_since, activity.idle_since()
            if seen and seen == self.idle_since:
                return ""
        with activity.unnoticed(), scope.of_member(self.member), timezone.override(self.zone):
            may_follow = access.can_still_follow(self.member, self.session, self.branch.pk)
            # Most open chats are idle, which the outline shows far more cheaply than rendering.
            if self.at_rest and not is_told and outline.of(self.branch) == self.at_rest:
                return "" if may_follow else None
            conversation = library.find(self.branch.conversation_id)
            if not (may_follow and conversation):
                return None
            if access.right_of(self.member, conversation) != self.right:
                return None
            conversation.owner = self.branch.conversation.owner  # Saves a query.
            self.branch.conversation = conversation
            html = self._render(tail := Tail(self.branch))
            if self.member.pk in tail.outline.unread_by:  # A later mark comes with its own notice.
                unread.clear(conversation.pk, self.member)
            return html

    def _render(self, tail: Tail) -> str:
        last = min(tail.position, self.position + BATCH)
        context = {
            "conversation": self.branch.conversation,
            "branch": self.branch,
            "entries": transcript.between(
                self.branch, self.position, last, self.member, tail.outline
            ),
            "tail": tail,
            "changed_actions": self._changed_undos(tail),
            "viewer": self.member,
            **transcript.rights(self.branch, self.right),
        }
        self.position, self.is_behind, self.draft_key = last, last < tail.position, tail.draft_key
        self.at_rest = None if tail.run or tail.queued else tail.outline
        with markup.budget():
            return render_to_string("chat/changes.html", context)

    def _changed_undos(self, tail: Tail) -> list[Action]:
        """An undo changes what is shown of a message that the page has already."""
        now = {
            (action.id, action.status, action.undo.due_at, action.undo.detail): action
            for action in tail.latest_undos
        }
        before, self.undos_shown = self.undos_shown, {*now}
        return [action for shown, action in now.items() if shown not in before]


def _draft(draft: dict[str, str]) -> str:
    with markup.budget(FOR_A_DRAFT):
        return render_to_string("chat/draft.html", draft)
