"""Starting, stopping and deleting rehearsals. `by` is None for the operator's command."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4, uuid5

from django.db.models import Q

from agentstate.accounts import scope
from agentstate.accounts.models import Member, require_admin_or_operator
from agentstate.audit.events import record
from agentstate.core import clock
from agentstate.core.refusals import Conflict, Invalid
from agentstate.core.sweeps import Sweep
from agentstate.jobs import queue
from agentstate.jobs.models import Job
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.models import AgentVersion, Rehearsal, RehearsedChat
from agentstate.runtime.rehearsal import candidates, chats
from agentstate.runtime.rehearsal.limits import DEFAULT_CHATS, DEFAULT_TOKENS, MAX_UNFINISHED

RESUMED_WITHIN = timedelta(days=1)
KEPT_FOR = timedelta(days=30)  # CI may add a report with every commit.


def start(
    candidate: Agent,
    which: Q,
    *,
    organisation_id: int,
    by: Member | None,
    last: int = DEFAULT_CHATS,
    tries: int = 1,
    token_budget: int = DEFAULT_TOKENS,
    version: AgentVersion | None = None,
    fingerprint: str = "",
    key: UUID | None = None,
) -> Rehearsal:
    """Queue a rehearsal on the `last` chats that match `which`.

    The same `key` starts it only once.
    """
    require_admin_or_operator(by)
    candidates.check(candidate, organisation_id)
    with scope.of_organisation(organisation_id):
        ours = Rehearsal.objects.filter(organisation=organisation_id)
        rehearsal_id = uuid5(key, str(organisation_id)) if key else uuid4()
        if earlier := ours.filter(pk=rehearsal_id).first():
            return earlier
        if by and ours.exclude(job=None).exclude(started_by=None).count() >= MAX_UNFINISHED:
            raise Conflict(f"{MAX_UNFINISHED} rehearsals are waiting already. Stop one first.")
        latest = chats.allowed(organisation_id, by).filter(which).order_by("-updated_at", "pk")
        chosen = list(latest.values_list("pk", flat=True)[:last])
        if by and not chosen:  # The command still writes its report, for CI to read.
            raise Invalid("There is no such chat to rehearse on.", field="chats")
        rehearsal = Rehearsal.objects.create(
            pk=rehearsal_id,
            organisation_id=organisation_id,
            agent=candidate.name,
            agent_version=candidate.version,
            version=version,
            started_by=by,
            fingerprint=fingerprint,
            chat_count=len(chosen),
            tries=tries,
            token_budget=token_budget,
            job=_new_job(organisation_id, rehearsal_id, by),
        )
        RehearsedChat.objects.bulk_create(
            RehearsedChat(organisation_id=organisation_id, rehearsal=rehearsal, conversation_id=pk)
            for pk in chosen
        )
        record_change("rehearsal.started", rehearsal, by, chats=len(chosen), tries=tries)
    return rehearsal


def interrupted(organisation_id: int, fingerprint: str) -> Rehearsal | None:
    """A recent unfinished rehearsal that the command started with the same code and options."""
    with scope.of_organisation(organisation_id):
        same = Rehearsal.objects.filter(organisation=organisation_id, fingerprint=fingerprint)
        latest = (
            same.filter(created_at__gt=clock.after(-RESUMED_WITHIN)).order_by("created_at").last()
        )
    return latest if latest and latest.status != Rehearsal.Status.COMPLETED else None


def stop(rehearsal: Rehearsal, *, by: Member) -> None:
    with _locked(rehearsal, by):
        if not rehearsal.has_ended:
            rehearsal.status, rehearsal.detail = Rehearsal.Status.STOPPED, "An admin stopped it."
            rehearsal.save()
            _cancel_job(rehearsal)
            record_change("rehearsal.stopped", rehearsal, by)


def resume(rehearsal: Rehearsal, *, token_budget: int, by: Member | None) -> None:
    """Go on with a stopped rehearsal. What it has spent counts towards the new budget."""
    with _locked(rehearsal, by):
        if by and not rehearsal.started_by_id:
            raise Conflict("Only the command has this candidate's code. Run it again.")
        rehearsal.token_budget = token_budget
        if rehearsal.status == Rehearsal.Status.STOPPED:
            rehearsal.status, rehearsal.detail = Rehearsal.Status.QUEUED, ""
            rehearsal.job = _new_job(rehearsal.organisation_id, rehearsal.pk, rehearsal.started_by)
            record_change("rehearsal.resumed", rehearsal, by)
        rehearsal.save()


def delete(rehearsal: Rehearsal, *, by: Member | None) -> None:
    with _locked(rehearsal, by):
        record_change("rehearsal.deleted", rehearsal, by)
        _cancel_job(rehearsal)
        rehearsal.delete()


def remove_old() -> None:
    with scope.everywhere():
        old = list(Rehearsal.objects.filter(advanced_at__lt=clock.after(-KEPT_FOR)))
    Sweep("Deleting an old rehearsal").run(_delete_unless_gone, old)


def record_change(
    action: str, rehearsal: Rehearsal, by: Member | None = None, **facts: Any
) -> None:
    facts = {"rehearsal": str(rehearsal.pk), "agent_version": rehearsal.agent_version} | facts
    record(action, rehearsal.organisation_id, actor=by, agent=rehearsal.agent, facts=facts)


def _new_job(organisation_id: int, rehearsal_id: UUID, started_by: Member | None) -> Job:
    """Workers take an organisation's rehearsals one at a time. A command waits for no other."""
    if started_by:
        return queue.add(Job.Kind.REHEARSAL, organisation_id)
    return queue.add(Job.Kind.COMMAND_REHEARSAL, organisation_id, lane=str(rehearsal_id))


def _cancel_job(rehearsal: Rehearsal) -> None:
    if rehearsal.job:
        rehearsal.job.delete()
        rehearsal.job = None


def _delete_unless_gone(rehearsal: Rehearsal) -> None:
    with suppress(Conflict):
        delete(rehearsal, by=None)


@contextmanager
def _locked(rehearsal: Rehearsal, by: Member | None) -> Iterator[None]:
    require_admin_or_operator(by)
    with scope.of_organisation(rehearsal.organisation_id):
        try:
            rehearsal.refresh_from_db(
                from_queryset=Rehearsal.objects.select_for_update(no_key=True)
            )
        except Rehearsal.DoesNotExist:
            raise Conflict("This rehearsal has been deleted.") from None
        yield
