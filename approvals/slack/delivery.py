"""Keeps a request's messages in Slack as the request is now.

A job posts the missing ones and updates the others, so jobs may repeat or come in any order.
"""

import hashlib
from datetime import datetime

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import deciders, inbox, queues
from agentstate.approvals.evidence import sources
from agentstate.approvals.models import ApprovalRequest, SlackApp, SlackMessage, SlackUser
from agentstate.approvals.slack import blocks, connection
from agentstate.approvals.slack.connection import SlackError
from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.jobs import queue
from agentstate.jobs.models import Job
from agentstate.jobs.running import JobFailed, JobLease

MAX_BACKLOG = 20  # The most urgent requests, of those that wait when someone becomes reachable.
_GONE = {
    "message_not_found",
    "cant_update_message",
    "is_inactive",
    "user_not_found",
    "user_disabled",
}


def update_soon(request: ApprovalRequest) -> None:
    if connection.app_of(request.organisation_id):
        queue.add(Job.Kind.SLACK_MESSAGES, request.organisation_id, subject=str(request.pk))


def send_backlog_soon(member: Member, at: datetime | None = None) -> None:
    if connection.app_of(member.organisation_id):
        queue.add(Job.Kind.SLACK_BACKLOG, member.organisation_id, subject=str(member.pk), due_at=at)


def send_backlog(lease: JobLease) -> None:
    with scope.of_organisation(lease.job.organisation_id):
        member = Member.objects.get(pk=lease.job.subject)
        waiting = inbox.waiting_for(member, queues.levels_of(member))
        for request in waiting.order_by("due_at")[:MAX_BACKLOG]:
            update_soon(request)
        lease.finish()


def update_messages(lease: JobLease) -> None:
    with scope.of_organisation(lease.job.organisation_id):
        app = connection.app_of(lease.job.organisation_id)
        request = ApprovalRequest.objects.filter(pk=lease.job.subject).first()
    if not (app and request) or request.is_confirmation:
        return
    evidence = sources.of(request)
    with scope.of_organisation(request.organisation_id):
        shown, readers = blocks.message(request, evidence), _destinations(request)
        posted = {message.destination: message for message in request.slack_messages.all()}
    failures = []
    for destination in sorted(posted.keys() | (readers if request.is_pending else set())):
        message = posted.get(destination) or SlackMessage(
            organisation_id=request.organisation_id, request=request, destination=destination
        )
        try:
            _show(app, message, shown if destination in readers else blocks.moved_away())
        except SlackError as error:
            if error.code not in _GONE:
                failures.append(error)
            if error.retry_in:
                break
    if failures:
        raise JobFailed(f"Slack answered: {failures[-1].code}.", retry_in=failures[-1].retry_in)


def _destinations(request: ApprovalRequest) -> set[str]:
    """The queue's channel, and the users who may decide the request and are not served by that."""
    # One that names people is for them alone.
    channel = request.queue.slack_channel if request.queue and not request.is_named else ""
    own = deciders.entitled(request)
    stand_ins = {
        *deciders.stand_ins(request, own).values_list("deputy", flat=True),
        *request.stand_ins,
    }
    users = SlackUser.objects.filter(member__in=stand_ins if channel else own | stand_ins)
    return {channel, *users.values_list("slack_id", flat=True)} - {""}


def _show(app: SlackApp, message: SlackMessage, content: Json) -> None:
    digest = hashlib.sha256(exact.dumps(content).encode()).hexdigest()
    if digest == message.digest:
        return
    if message.ts:
        connection.call(app, "chat_update", channel=message.channel, ts=message.ts, **content)
    else:
        quiet = {"unfurl_links": False, "unfurl_media": False}
        answer = connection.call(
            app, "chat_postMessage", channel=message.destination, **content, **quiet
        )
        message.channel, message.ts = answer["channel"], answer["ts"]
    message.digest = digest
    with scope.of_organisation(message.organisation_id):
        message.save()
