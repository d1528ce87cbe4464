"""Sleep, outside events and questions. Each is a call that stays pending, and holds no worker."""

from datetime import timedelta
from typing import Any

from agentstate.accounts.models import Member
from agentstate.conversations import branches
from agentstate.conversations.changes import record_change
from agentstate.conversations.masks import unmask
from agentstate.conversations.models import Conversation
from agentstate.conversations.tips import Tip
from agentstate.core import clock, exact
from agentstate.core.refusals import Conflict, Invalid
from agentstate.runtime.calls import ledger
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.definitions import access, builtin
from agentstate.runtime.engine import permissions, run_queue, runs
from agentstate.runtime.models import OutsideEvent, Phase, Run, RunStatus, ToolCall
from agentstate.runtime.reporting import alerts
from agentstate.runtime.transitions import CallStatus

MAX_UNTAKEN = 1000
MAX_SIZE = 100_000


def deliver(
    conversation: Conversation, name: str, data: Any, *, by: Member, key: str = ""
) -> OutsideEvent:
    """Store an event until a call waits for it. Each event ends one wait, oldest first."""
    check_name(name, field="name")
    if len(exact.dumps(data)) > MAX_SIZE:
        raise Invalid(f"An event has at most {MAX_SIZE:,} characters of JSON.", field="data")
    with branches.taking_part(conversation, by) as conversation:
        at_work = conversation.runs.filter(finished_at=None, parent=None)
        for agent in {conversation.agent, *at_work.values_list("agent", flat=True)}:
            access.require_right(by, agent)
        events = conversation.outside_events
        if earlier := events.filter(idempotency_key=key).first() if key else None:
            if (earlier.name, earlier.data) != (name, data):
                raise Conflict("This idempotency key was used for another event.")
            return earlier
        if events.filter(taken_at=None).count() >= MAX_UNTAKEN:
            raise Conflict(f"{MAX_UNTAKEN:,} events are waiting for this conversation already.")
        event = events.create(
            name=name, data=data, sender=by, idempotency_key=key, **conversation.ownership
        )
        record_change(
            "conversation.event_delivered", conversation, by, user_id=by.pk, content={"name": name}
        )
        listening = {"calls__tool": builtin.wait_for_event.name, "calls__status": "pending"}
        for run in set(conversation.runs.filter(status=RunStatus.WAITING, **listening)):
            runs.resume(run)
        return event


def why_unseen(queued: Run) -> str:
    """For a message that is queued behind a run which sleeps: until when. Blank for any other."""
    for ahead in run_queue.unfinished(queued.branch, 1):
        for sleeper in sleepers(ahead):
            return f"Queued behind the run {ahead.pk}, which can be woken. {sleeper.detail}"
    return ""


def sleepers(run: Run) -> list[Run]:
    """The run, or those of its sub-agents, that are asleep."""
    return [each for each in run.with_descendants() if each.phase == Phase.SLEEPING]


def wake(run: Run, *, by: Member) -> None:
    """End a run's sleep. The call does not succeed, since an agent may rely on the time passing."""
    permissions.require_say(run, by, "wake")
    with runs.locked(run):
        if not (asleep := sleepers(run)):
            raise Conflict("It is not asleep.")
        for sleeper in asleep:
            with runs.locked(sleeper):
                tip = Tip.of(sleeper.branch)
                call = ledger.open_calls(sleeper.branch, tip.position)[0]
                assert sleeper.due_at
                said = f"Woken early. It would have slept until {clock.in_words(sleeper.due_at)}."
                ledger.close(call, tip, Outcome(CallStatus.CANCELLED, said), by=by)
                runs.resume(sleeper)


def check_name(name: str, *, field: str) -> None:
    if not 0 < len(name) <= 200 or exact.clean(name) != name:
        raise Invalid("An event's name is 1 to 200 characters, with no NUL.", field=field)


def check(call: ToolCall, tool: builtin.Wait) -> Outcome | None:
    """The wait's result if it is over. Otherwise release the run until it may be."""
    if tool is builtin.ask_user:  # `sending` gives it its result.
        if not call.is_question:
            ledger.ask(call)
            alerts.question(call)
        runs.wait(call.run, Phase.AWAITING_ANSWER, "Waiting for an answer to its question.")
        return None
    values, now = tool.parameters.values(unmask(call.arguments, call)), clock.now()
    ledger.start_waiting(call)
    assert call.started_at
    ends = call.started_at + timedelta(
        seconds=values["seconds" if tool is builtin.sleep else "timeout_seconds"]
    )
    if tool is builtin.sleep:
        outcome = Outcome(CallStatus.SUCCEEDED, "Slept.")
        phase, detail = Phase.SLEEPING, f"Sleeping until {clock.in_words(ends)}."
    else:
        name = exact.clean(values["name"])
        in_time = call.run.conversation.outside_events.filter(taken_at=None, created_at__lte=ends)
        if event := in_time.filter(name=name).order_by("pk").first():
            event.taken_at = now
            event.save(update_fields=["taken_at"])
            return Outcome(CallStatus.SUCCEEDED, exact.dumps(event.data))
        outcome = Outcome(CallStatus.EXPIRED, f"The event {name} did not come in time.")
        phase, detail = Phase.AWAITING_EVENT, f"Waiting for the event {name}."
    if ends <= now:
        return outcome
    runs.wait(call.run, phase, detail, until=ends)
    return None
