"""Follows a run for the API's streams. No database connection is held while it waits.

A worker's notices carry its steps. The database is read, and the key and the rights are checked
again, only at the start, after any other notice or a gap, and every few seconds.
"""

import copy
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from rest_framework.request import Request

from agentstate.accounts import keys, scope
from agentstate.accounts.models import Member
from agentstate.api.authentication import credentials
from agentstate.conversations import history, library
from agentstate.conversations.models import Checkpoint
from agentstate.conversations.visibility import Visibility
from agentstate.core import database
from agentstate.core.connections import prepared_statements
from agentstate.core.database import OUTAGES
from agentstate.core.exact import Json
from agentstate.core.refusals import Refused
from agentstate.http.thread_pool import in_thread
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.frontends import pauses, values
from agentstate.runtime.frontends.pauses import Pause
from agentstate.runtime.models import Run, RunStatus, Total
from agentstate.runtime.reporting import live
from agentstate.runtime.reporting.live import Draft
from agentstate.runtime.reporting.step_notices import StepNotice

QUIET = 5  # Seconds after which the database is asked anyway.
_RUN = "SELECT * FROM runtime_run WHERE id = %s"
CUT_OFF = (
    "The run can no longer be followed: the key has ended, the chat is gone, or the database is "
    "away. This has not stopped it."
)


@dataclass(frozen=True)
class Snapshot:
    run: Run
    checkpoints: list[Checkpoint]  # Since the last look.
    position: int  # The branch's end.
    pauses: list[Pause] = field(default_factory=list)
    values: Json = field(default_factory=dict)
    draft: dict[str, str] = field(default_factory=dict)  # See live.Draft.
    events: list[tuple[str, Any]] = field(default_factory=list)  # See live.add_event.
    visibility: Visibility = field(default_factory=Visibility)

    @property
    def is_resting(self) -> bool:
        """True if the run has ended, or will wait longer than a request should stay open."""
        return bool(self.run.finished_at or self.pauses)


class Feed:
    def __init__(
        self,
        request: Request,
        run: Run,
        after: int = 0,
        *,
        with_earlier_runs: bool = False,
        with_values: bool = False,
        events_after: str = "",
        with_graph_drafts: bool = False,
    ) -> None:
        """`with_graph_drafts` also streams text from a graph's models that may never be
        a message."""
        self._with_graph_drafts = with_graph_drafts
        self._credentials, self._run, self._after = credentials(request), run, after
        self._with_earlier_runs, self._with_values = with_earlier_runs, with_values
        self._events_after, self._branch = events_after, run.branch

    async def snapshots(self) -> AsyncIterator[Snapshot]:
        """Yield each change, until the key is revoked, the run is deleted or the database fails."""
        snapshot, read_at = None, 0.0
        topics = self._run.conversation_id, live.rights_topic(self._run.organisation_id)
        async with live.Listener(*topics) as listener:
            while True:
                notices = await listener.wait(QUIET)
                is_fresh = time.monotonic() < read_at + QUIET
                snapshot = self._told(snapshot, notices) if snapshot and is_fresh else None
                if not snapshot:
                    read_at = time.monotonic()
                    if not (snapshot := await in_thread(self._read)):
                        return
                yield await self._with_live_news(snapshot, listener)
                snapshot = replace(snapshot, checkpoints=[])

    def _told(self, snapshot: Snapshot, notices: set[bytes]) -> Snapshot | None:
        """The snapshot as the notices leave it, or None if they do not say enough."""
        _apply_start_notice(run := snapshot.run, notices)
        parsed = [*map(StepNotice.parse, notices - {live.DRAFTED, live.queued(run.pk)})]
        steps = [step for step in parsed if step and step.run_id == run.pk]
        if len(steps) < len(parsed) or (steps and (self._with_values or run.has_children)):
            return None
        position, news = snapshot.position, []
        for step in sorted(steps, key=attrgetter("reached")):
            if step.reached < (run.epoch, position):  # It was read before its notice came.
                continue
            if step.after > position:
                return None
            for checkpoint in step.checkpoints:
                if checkpoint.position > position + 1:
                    return None
                if checkpoint.position > position:
                    checkpoint.branch, position = self._branch, checkpoint.position
                    news += [checkpoint] if position > self._after else []
            run = _with_fields(run, step.run_fields)
        if run is snapshot.run:
            return snapshot
        self._after, visibility = max(self._after, position), snapshot.visibility
        return Snapshot(run, visibility.of_checkpoints(news), position, visibility=visibility)

    async def _with_live_news(self, snapshot: Snapshot, listener: live.Listener) -> Snapshot:
        run = snapshot.run
        key = Draft.key_for(run.pk, run.epoch, snapshot.position + 1)
        draft = await listener.draft(key) if run.status == RunStatus.RUNNING else {}
        events = await listener.events(run.pk, self._events_after) if self._events_after else []
        if events:
            self._events_after = events[-1][0]
        visibility = snapshot.visibility
        if "node" in draft and not (self._with_graph_drafts and visibility.is_whole):
            draft = {}
        elif draft and not visibility.calls:
            draft["reasoning"] = ""
        if not visibility.is_whole:  # A node's updates have its state and its tools' results.
            events = [(number, event) for number, event in events if event[1] == "custom"]
        return replace(snapshot, draft=draft, events=events)

    def _read(self) -> Snapshot | None:
        try:
            if not (access := keys.access_of(*self._credentials)):
                return None
            with scope.of_member(access.member), prepared_statements():
                return self._look(access.member)
        except (Refused, *OUTAGES):
            return None

    def _look(self, viewer: Member) -> Snapshot | None:
        branch = self._branch
        # The run first, so that one which has ended has all its checkpoints.
        if not (run := next(iter(database.fetch_objects(Run, _RUN, [self._run.pk])), None)):
            return None
        run.branch, position = branch, history.length(branch)
        _ = run.total, run.open_question  # Read now, since a stream cannot.
        if self._with_earlier_runs and run.finished_at:
            position = max(self._after, run.end)
        visibility = agent_access.visibility(viewer, run.conversation_id)
        if run.parent_id and not visibility.calls:
            return None
        if self._with_earlier_runs:
            news = history.read(branch, self._after + 1, position)
        else:
            news = [*run.checkpoints().filter(position__range=(self._after + 1, position))]
        checkpoints = visibility.of_checkpoints(news)
        state = self._values(position) if self._with_values and visibility.state else {}
        self._after = max(self._after, position)
        return Snapshot(
            run, checkpoints, position, pauses.of(run, viewer), state, visibility=visibility
        )

    def _values(self, position: int) -> Json:
        if conversation := library.find(self._branch.conversation_id):
            self._branch.conversation = conversation  # It may have another agent by now.
        return values.at(self._branch, position)


def _with_fields(run: Run, fields: dict[str, Any]) -> Run:
    """A copy of a run that has no sub-agent and does not wait."""
    changed = copy.copy(run)
    vars(changed).update(fields)
    changed.total, changed.open_question = Total([changed]), None
    return changed


def _apply_start_notice(run: Run, notices: set[bytes]) -> None:
    """Apply a "started" notice to the run in memory, which saves reading the run again."""
    if run.status == RunStatus.QUEUED and live.started(run.pk, run.epoch + 1) in notices:
        run.status, run.epoch, run.detail = RunStatus.RUNNING, run.epoch + 1, ""
    notices.discard(live.started(run.pk, run.epoch))
