"""The work on a rehearsal. Each turn commits alone, so whoever takes it up goes on from there."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from agentstate.accounts import scope
from agentstate.conversations import cold
from agentstate.conversations.changes import Gone, lock, record_change
from agentstate.conversations.masks import UnsavedMasks
from agentstate.conversations.models import Conversation
from agentstate.core import clock, exact
from agentstate.core.database import OUTAGES
from agentstate.core.leases import LeaseLost, draining
from agentstate.core.refusals import Conflict, Refused
from agentstate.jobs import running
from agentstate.jobs.models import Job
from agentstate.jobs.running import JobLease, Postpone
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.engine import loop
from agentstate.runtime.errors import ModelUnusable
from agentstate.runtime.models import Rehearsal, RehearsedChat, Run
from agentstate.runtime.rehearsal import candidates, chats, lifecycle, recordings, turns
from agentstate.runtime.rehearsal.recordings import RecordedCall, RecordedTurn
from agentstate.runtime.rehearsal.spending import RehearsalPayer
from agentstate.runtime.rehearsal.stage import Stage

logger = logging.getLogger(__name__)

MAX_CRASHES = 5  # With no turn in between. A candidate that kills workers must not do so for ever.
STANDS_BACK = timedelta(seconds=1)
YIELDING = "Waiting while live runs need the workers."

# A run that has been due for longer is stuck, rather than short of a worker.
YIELDS_TO_RUNS_DUE_WITHIN = timedelta(minutes=1)
# A server that is always busy must not hold a rehearsal up for ever.
GETS_A_TURN_EVERY = timedelta(seconds=30)


class _MustYield(Exception):
    pass


@dataclass
class Lease:
    """A job's lease, with its rehearsal."""

    job: JobLease
    rehearsal: Rehearsal
    is_ending: threading.Event = field(default_factory=threading.Event)  # No new turn is to begin.

    def write(self, **fields: Any) -> None:
        """Change the rehearsal, unless it has been stopped or deleted."""
        with scope.of_organisation(self.rehearsal.organisation_id):
            if not Rehearsal.objects.filter(job=self.job.job).update(**fields):
                raise LeaseLost

    def finish(self, status: Rehearsal.Status, detail: str = "") -> None:
        with scope.of_organisation(self.rehearsal.organisation_id):
            self.write(status=status, detail=exact.clean(detail))
            self.job.finish()
            lifecycle.record_change(f"rehearsal.{status}", self.rehearsal)


def advance(rehearsal_id: UUID, agent: Agent | None = None, **options: Any) -> None:
    """Run a rehearsal's job in this process, if it is due. `options` are those of `rehearse`."""
    with scope.everywhere():
        job_id = Rehearsal.objects.filter(pk=rehearsal_id).values_list("job", flat=True).first()
    if job_id:
        running.run(job_id, partial(rehearse, agent=agent, **options))


def rehearse(
    job: JobLease,
    agent: Agent | None = None,
    *,
    parallel: int = 1,
    on_chat: Callable[[], object] = bool,
) -> None:
    """The job's handler: work until the rehearsal ends or has to yield. Only the command brings
    its own `agent`."""
    with scope.of_organisation(job.job.organisation_id):
        if not (rehearsal := Rehearsal.objects.filter(job=job.job).first()):
            return
        if _has_earlier_one_waiting(rehearsal):
            raise Postpone(STANDS_BACK)
    lease = Lease(job, rehearsal)
    lease.write(status=Rehearsal.Status.RUNNING, detail="")
    try:
        _work(lease, agent, parallel, on_chat)
    except _MustYield:
        lease.write(status=Rehearsal.Status.QUEUED, detail=YIELDING)
        raise Postpone(STANDS_BACK) from None
    except (ModelUnusable, Refused) as problem:
        lease.finish(Rehearsal.Status.STOPPED, str(problem))
    except KeyboardInterrupt:
        lease.write(status=Rehearsal.Status.QUEUED)
        raise
    except (LeaseLost, *OUTAGES):
        raise
    except Exception:
        logger.exception("Rehearsal %s failed.", rehearsal.pk)
        lease.finish(Rehearsal.Status.STOPPED, loop.OUR_FAULT)


def _has_earlier_one_waiting(rehearsal: Rehearsal) -> bool:
    """True if an older rehearsal has paused for live runs. It keeps its place in the lane."""
    in_lane = Rehearsal.objects.filter(job__kind=Job.Kind.REHEARSAL)
    has_yielded = in_lane.filter(detail=YIELDING, created_at__lt=rehearsal.created_at)
    return bool(rehearsal.started_by_id) and has_yielded.exists()


def _work(lease: Lease, agent: Agent | None, parallel: int, on_chat: Callable[[], object]) -> None:
    rehearsal = lease.rehearsal
    if (crashes := lease.job.job.failures) >= MAX_CRASHES:
        raise Conflict(f"Its process died {crashes} times in a row at the same turn.")

    def take(chat: RehearsedChat) -> None:
        if lease.is_ending.is_set():
            return
        with scope.of_organisation(rehearsal.organisation_id):
            candidate = agent or candidates.of(rehearsal)
        try:
            _rehearse_chat(lease, chat, candidate)
        except Gone:
            pass  # It has been deleted or taken back, and its row with it.
        except BaseException:
            lease.is_ending.set()  # The others end the turn that they are at.
            raise
        on_chat()

    with scope.of_organisation(rehearsal.organisation_id):
        left = list(rehearsal.chats.filter(is_done=False).order_by("pk"))
    threads = ThreadPoolExecutor(parallel, thread_name_prefix="rehearsal")
    try:
        for ended in as_completed([threads.submit(take, chat) for chat in left]):
            ended.result()
    except KeyboardInterrupt:
        lease.is_ending.set()
        lease.job.lost.set()  # So that no thread waits for a model.
        raise
    finally:
        threads.shutdown(cancel_futures=True)
    lease.finish(Rehearsal.Status.COMPLETED)


def _rehearse_chat(lease: Lease, chat: RehearsedChat, candidate: Agent) -> None:
    if not (conversation := _opened(lease.rehearsal, chat)):
        return
    with scope.of_organisation(chat.organisation_id):
        recorded = recordings.turns_of(conversation)
        done = set(chat.turns.values_list("branch", "position"))
    rejected = [call for turn in recorded for call in turn.calls if call.was_rejected]
    for turn in recorded:
        if lease.is_ending.is_set():
            return
        agent = candidates.for_turn(candidate, turn)
        if agent and (turn.branch.number, turn.positions.start) not in done:
            _rehearse_turn(lease, chat, turn, agent, rejected)
    with scope.of_organisation(chat.organisation_id):
        _fence(lease, chat)
        RehearsedChat.objects.filter(pk=chat.pk).update(is_done=True)


def _opened(rehearsal: Rehearsal, chat: RehearsedChat) -> Conversation | None:
    """The chat, thawed, or None if it may no longer be used.

    It stays warm while the lease lasts.
    """
    with scope.of_organisation(chat.organisation_id):
        allowed = chats.allowed(chat.organisation_id, rehearsal.started_by)
        locked = allowed.filter(pk=chat.conversation_id).select_for_update(no_key=True)
        if not (conversation := locked.first()):
            chat.delete()
            return None
        cold.thaw(conversation)
        if rehearsal.chats.filter(pk=chat.pk, has_begun=False).update(has_begun=True):
            facts = {"rehearsal": str(rehearsal.pk), "candidate": rehearsal.agent}
            record_change("conversation.rehearsed", conversation, rehearsal.started_by, facts=facts)
        return conversation


def _rehearse_turn(
    lease: Lease,
    chat: RehearsedChat,
    turn: RecordedTurn,
    agent: Agent,
    rejected: list[RecordedCall],
) -> None:
    if _must_yield(lease.rehearsal):
        raise _MustYield
    rehearsal, tries = lease.rehearsal, []
    masks = UnsavedMasks(turn.branch)
    for _ in range(rehearsal.tries):
        payer = RehearsalPayer.for_rehearsal(rehearsal)
        with scope.of_organisation(chat.organisation_id):
            masks.catch_up()
            stage = Stage(
                turn, agent, masks=masks, rejected=rejected, payer=payer, lost=lease.job.lost
            )
        findings = stage.play()
        tries.append(turns.Try(stage, findings, sum(payer.costs) or None))
    with scope.of_organisation(chat.organisation_id):
        _fence(lease, chat)
        masks.catch_up()
        row = turns.compared(turn, tries, masks)
        row.chat = chat
        row.save()


def _fence(lease: Lease, chat: RehearsedChat) -> None:
    """Check the lease and the chat under its lock, so that an erasure cannot miss what
    is stored."""
    lock(chat.conversation_id)
    lease.write(advanced_at=clock.Now())
    lease.job.note_progress()
    if not RehearsedChat.objects.filter(pk=chat.pk).exists():
        raise Gone


def _must_yield(rehearsal: Rehearsal) -> bool:
    has_had_a_turn = Rehearsal.objects.filter(
        pk=rehearsal.pk, advanced_at__gt=clock.after(-GETS_A_TURN_EVERY)
    )
    due_runs = Run.objects.filter(
        due_at__range=(clock.after(-YIELDS_TO_RUNS_DUE_WITHIN), clock.Now())
    )
    with scope.everywhere():
        return draining.is_set() or (due_runs.exists() and has_had_a_turn.exists())
