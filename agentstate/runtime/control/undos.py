"""What people do to undos: ask for them, and, as admins, put them off or cancel them."""

import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member, require_admin_or_operator
from agentstate.approvals import deciders
from agentstate.approvals.models import MAX_COMMENT_LENGTH
from agentstate.conversations import access, changes
from agentstate.core import clock
from agentstate.core.refusals import Conflict, Invalid, NotAllowed
from agentstate.runtime.calls import actions, owed_undos
from agentstate.runtime.calls.actions import Action
from agentstate.runtime.definitions.expiry import LONGEST
from agentstate.runtime.engine import permissions, runs, undo_queue, undo_starts
from agentstate.runtime.models import ToolCall, Undo, UndoStatus
from agentstate.runtime.models.undos import HAS_A_RUN, UNDER_WAY
from agentstate.runtime.reporting import live
from agentstate.runtime.transitions import AWAITING_RESULT

MAX_AT_ONCE = 5000
OVERDUE = timedelta(minutes=5)
WHO_MAY = "Only its sender, whoever approved it and admins can undo an action."

TABS = {
    "failed": Q(needs_admin=True),
    "owed": Q(due_at__isnull=False),
    "under_way": Q(status__in=[UndoStatus.UNSETTLED, *UNDER_WAY]),
    "all": Q(),
}


def of(admin: Member, tab: str) -> QuerySet[Undo]:
    admin.require_admin()
    return Undo.objects.filter(TABS[tab], organisation=admin.organisation_id)


def owed_for(member: Member) -> QuerySet[Undo]:
    return Undo.objects.filter(sender=member, due_at__isnull=False)


def overdue(admin: Member) -> QuerySet[Undo]:
    """Those that are not done some minutes after their time, though none has failed."""
    return of(admin, "owed").filter(due_at__lte=clock.after(-OVERDUE), needs_admin=False)


def lacking_their_tool(admin: Member) -> QuerySet[Undo]:
    """The owed undos that could not run if they fell due now."""
    owed, kind = of(admin, "owed"), ["agent", "is_from_toolbox", "undo_tool"]
    gone = [
        Q(**{name: getattr(example, name) for name in kind})
        for example in owed.order_by(*kind).distinct(*kind)
        if Action(None, example).lacks_its_tool
    ]
    return owed.filter(Q(*gone, _connector=Q.OR)) if gone else owed.none()


def find(call_ids: Collection[UUID], organisation_id: int) -> list[Action]:
    """The actions with these ids, newest first. Needs the organisation's scope."""
    calls = ToolCall.objects.filter(organisation=organisation_id, pk__in=call_ids)
    orphans = Undo.objects.filter(organisation=organisation_id, pk__in=call_ids, conversation=None)
    found = [*actions.of_calls(calls), *(Action(None, undo) for undo in orphans)]
    return sorted(found, key=lambda action: action.at, reverse=True)


def open_to(member: Member, call_ids: Collection[UUID]) -> list[Action]:
    """Those of these actions that the member has the right to undo."""
    _require_few(call_ids)
    with scope.of_organisation(member.organisation_id):
        found = find(call_ids, member.organisation_id)
        return [action for action in found if may_undo(member, action)]


def may_undo(member: Member, action: Action) -> bool:
    """Needs the organisation's scope. A sender or an approver must still have their right."""
    if member.is_admin or member.is_auditor:
        return member.is_admin
    if action.undo.sender_id == member.pk:
        run = action.call.run if action.call else None
        may_write = run and access.can_take_part(member, run.conversation)
        return bool(run and may_write and permissions.may_use_its_agent(member, run))
    review = action.undo.review()
    has_approved = review and member.pk in {*review.voters, *review.voted_for}
    return bool(review and has_approved and deciders.is_asked(review, member))


def ask(call_id: UUID, *, by: Member, is_checked: bool = False) -> Action:
    """Undo one call. Asking again while it is under way, or done, changes nothing.

    With `is_checked`, an admin says that an earlier try at it did not take effect.
    """
    with _locked([call_id], by.organisation_id) as found:
        if not (found and may_undo(by, action := found[0])):
            raise NotAllowed(WHO_MAY)
        if action.undo.is_done or action.undo.is_under_way:
            return action
        if is_checked:
            by.require_admin()
            action.undo.may_have_run = False
        if action.obstacle:
            raise Conflict(f"{action.tool} cannot be undone. {action.obstacle}")
        _queue([action], by)
        return action


def ask_for_several(call_ids: Collection[UUID], *, by: Member) -> tuple[UUID, list[Action]]:
    """Undo those that can be, newest first. Returns the batch's id, and its actions."""
    _require_few(call_ids)
    with _locked(call_ids, by.organisation_id) as found:
        if not all(may_undo(by, action) for action in found):
            raise NotAllowed(WHO_MAY)
        able = [action for action in found if not action.obstacle]
        return _queue(able, by), able


def run_owed_now(member: Member, *, by: Member | None) -> int:
    """Undo now what is owed for a member. Returns how many undos that starts."""
    require_admin_or_operator(by)
    with scope.of_organisation(member.organisation_id):
        call_ids = [*owed_for(member).values_list("pk", flat=True)]
        with _locked(call_ids, member.organisation_id) as found:
            _queue(able := [action for action in found if not action.obstacle], by)
    return len(able)


def stop_batch(batch: UUID, *, by: Member) -> int:
    """Take back those of a batch that have not begun. Returns how many. An expiry stays owed."""
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        queued = Undo.objects.filter(batch=batch, status=UndoStatus.QUEUED)
        with _locked([*queued.values_list("pk", flat=True)], by.organisation_id):
            for undo in (stopped := [*queued]):
                if undo.has_fallen_due:
                    undo_queue.fail(undo, "An admin stopped it.", must_alert=False)
                    continue
                undo.status = UndoStatus.OWED if undo.due_at else UndoStatus.CANCELLED
                undo.kept = undo.kept if undo.due_at else None
                undo.save()
                owed_undos.record_change(undo, "undo.stopped", by)
            undo_queue.look_now(by.organisation_id)
    return len(stopped)


def put_off(undo: Undo, until: datetime, *, by: Member, reason: str) -> None:
    with _interrupted(undo, by, reason):
        if not undo.due_at:
            raise Conflict("This undo is no longer owed.")
        if not (now := clock.now()) < until <= now + LONGEST:
            raise Invalid("Give a time in the future, within ten years.", field="until")
        undo.status, undo.due_at, undo.has_fallen_due = UndoStatus.OWED, until, False
        undo.finished_at = None
        facts = {"due_at": until.isoformat()}
        owed_undos.record_change(undo, "undo.put_off", by, facts=facts, content={"reason": reason})
        owed_undos.look_again(undo.organisation_id, at=until)


def cancel(undo: Undo, *, by: Member, reason: str) -> None:
    """Let the action stand. It can still be undone by hand, while its chat exists."""
    with _interrupted(undo, by, reason):
        if not (undo.due_at or undo.needs_admin or undo.is_taken_up):
            raise Conflict("This undo is not owed or under way.")
        undo.status, undo.due_at, undo.kept = UndoStatus.CANCELLED, None, None
        undo.finished_at = clock.now()
        owed_undos.record_change(undo, "undo.cancelled", by, content={"reason": reason})


def hold_restored() -> None:
    """Note the undos that may have run since a backup. Needs the scope of every organisation."""
    overdue = Q(due_at__lte=clock.Now()) | Q(status=UndoStatus.QUEUED) | Q(needs_admin=True)
    Undo.objects.filter(overdue).exclude(status__in=HAS_A_RUN).update(may_have_run=True)
    Undo.objects.filter(status__in=HAS_A_RUN).update(
        status=UndoStatus.WAITING,
        needs_admin=True,
        detail="Restored from a backup. It may have run since; check that, then resume its run.",
    )


def _require_few(call_ids: Collection[UUID]) -> None:
    if len(call_ids) > MAX_AT_ONCE:
        raise Invalid(f"At most {MAX_AT_ONCE:,} calls can be undone at once. Select fewer.")


@contextmanager
def _locked(call_ids: Collection[UUID], organisation_id: int) -> Iterator[list[Action]]:
    with scope.of_organisation(organisation_id):
        calls = ToolCall.objects.filter(pk__in=call_ids)
        for conversation_id in sorted({*calls.values_list("conversation", flat=True)}):
            with suppress(changes.Gone):
                changes.lock(conversation_id)
                live.notify_on_commit(conversation_id)
        list(Undo.objects.filter(pk__in=call_ids).order_by("pk").select_for_update().values("pk"))
        yield find(call_ids, organisation_id)


def _queue(able: list[Action], by: Member | None) -> UUID:
    batch = uuid.uuid4()
    for action in able:
        undo_queue.add(action, _cause(action.undo, by), by=by, batch=batch)
    if able:
        undo_queue.look_now(able[0].undo.organisation_id)
    return batch


def _cause(undo: Undo, by: Member | None) -> Undo.Cause:
    """An approval covers an undo before its time only if an admin, for someone else, asks."""
    is_for_the_organisation = not by or (by.is_admin and by.pk != undo.sender_id)
    is_expiry = undo.due_at and (undo.has_fallen_due or is_for_the_organisation)
    if is_expiry:
        return Undo.Cause.EXPIRY
    # What a failure has left stays the admins' business, even if this try is turned down.
    is_left_by_failure = undo.needs_admin and undo.cause == Undo.Cause.FAILURE
    return Undo.Cause.FAILURE if is_left_by_failure else Undo.Cause.ASKED


@contextmanager
def _interrupted(undo: Undo, by: Member, reason: str) -> Iterator[None]:
    """Change an undo as an admin, and stop any try at it that has not begun to act."""
    by.require_admin()
    if not reason.strip() or len(reason) > MAX_COMMENT_LENGTH:
        raise Invalid(f"Say why, in up to {MAX_COMMENT_LENGTH:,} characters.", field="reason")
    with undo_starts.locked_with_its_run(undo) as run:
        if undo.is_done:
            raise Conflict("Too late: it has been undone.")
        if ToolCall.objects.filter(run=undo.run_id, status__in=AWAITING_RESULT).exists():
            raise Conflict("Its undo is running, or its outcome is unknown. Settle that first.")
        yield
        undo.run, undo.needs_admin, undo.detail = None, False, ""
        undo.save()
        if run:
            runs.halt(run, by=by)
        undo_queue.look_now(undo.organisation_id)
