"""What a Slack user does: a click opens a dialogue, and its submission decides."""

from uuid import UUID

from django.conf import settings

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import deciders, decisions, duplicates, inbox
from agentstate.approvals.evidence import sources
from agentstate.approvals.models import ApprovalRequest, SlackApp, Status
from agentstate.approvals.slack import blocks, connection, users
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict, Invalid, NotAllowed, Refused

DIALOGUE_TIMEOUT = 2  # Slack waits 3 seconds for our answer.


def how_to_connect() -> str:
    page = f"{settings.AGENTSTATE_URL}/account/slack/"
    return f"Sign in at {page} to get a code, and send it here as /agentstate CODE."


def command(app: SlackApp, slack_id: str, slack_name: str, text: str) -> str:
    if not text.strip():
        return how_to_connect()
    try:
        member = users.connect(app, text.strip(), slack_id, slack_name)
    except Refused as refusal:
        return f"{refusal} {how_to_connect()}"
    return f"You are connected to {member}. What you decide here is recorded in that name."


def click(app: SlackApp, slack_id: str, decision: str, target: str, trigger_id: str) -> None:
    try:
        with scope.of_organisation(app.organisation_id):
            member, request, revision = _find(app, slack_id, target)
            _require_decidable(request, member, revision, decision)
            if decision == "approve" and (why := deciders.why_no_further_vote(request, member)):
                raise Conflict(why)
            evidence = sources.stored(request) or sources.Evidence([])
            view = blocks.dialogue(request, evidence, decision, _warnings(request, member))
    except Refused as refusal:
        view = blocks.notice(str(refusal))
    connection.call(app, "views_open", timeout=DIALOGUE_TIMEOUT, trigger_id=trigger_id, view=view)


def submit(app: SlackApp, slack_id: str, decision: str, target: str, comment: str) -> Json | None:
    """Decide. Returns the view that replaces the dialogue, if nothing was decided."""
    try:
        with scope.of_organisation(app.organisation_id):
            member, request, revision = _find(app, slack_id, target)
            if decision == "approve" and request.is_pending:
                _require_decidable(request, member, revision, decision)
            decisions.decide_once(request, decision, by=member, revision=revision, comment=comment)
    except Refused as refusal:
        typed = f" You wrote: {comment}" if comment else ""
        return blocks.notice(f"{refusal}{typed}")
    return None


def _find(app: SlackApp, slack_id: str, target: str) -> tuple[Member, ApprovalRequest, int]:
    if not (member := users.member_of(app, slack_id)):
        raise NotAllowed(f"It is not known who you are. {how_to_connect()}")
    request_id, _, revision = target.partition(":")
    with scope.of_member(member):  # So that a refusal tells nothing of what they may not see.
        request = ApprovalRequest.objects.filter(pk=UUID(request_id)).first()
    if not request or request.is_confirmation:
        raise Invalid("This request is not yours to decide.")
    return member, request, int(revision)


def _require_decidable(
    request: ApprovalRequest, member: Member, revision: int, decision: str
) -> None:
    decisions.require_decidable(request, member, revision)
    if decision == "approve" and (why := blocks.why_not_approved_here(request)):
        raise NotAllowed(why)


def _warnings(request: ApprovalRequest, member: Member) -> list[str]:
    found = []
    if principal := deciders.principal_of(request, member):
        found.append(f"You decide this for {principal}.")
    if same := duplicates.of(request, member):
        found.append(
            "The same was done already."
            if same[0].status == Status.EXECUTED
            else "The same is asked for again."
        )
    if inbox.left_behind([request]):
        found.append("Its chat has moved on since this was asked.")
    return found
