"""An organisation's Slack app: connecting it, calling Slack, and verifying what Slack sends."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from importlib import resources
from typing import Any

from django.conf import settings

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals.models import Queue, SlackApp, SlackMessage, SlackUser
from agentstate.audit.events import record
from agentstate.core import encryption, exact
from agentstate.core.refusals import Invalid

TIMEOUT = 10
CHANNEL_ID = r"[CG][A-Z0-9]{6,31}"


class SlackError(Exception):
    """Slack refused a call, or could not be reached. `code` is Slack's name for the refusal."""

    def __init__(self, code: str, retry_in: timedelta | None = None) -> None:
        super().__init__(code)
        self.code, self.retry_in = code, retry_in


def manifest() -> str:
    text = resources.files(__package__).joinpath("manifest.json").read_text()
    return text.replace("AGENTSTATE_URL", settings.AGENTSTATE_URL)


def app_of(organisation_id: int) -> SlackApp | None:
    with scope.of_organisation(organisation_id, atomic=False):
        return SlackApp.objects.filter(pk=organisation_id).first()


def connect(bot_token: str, signing_secret: str, *, by: Member) -> None:
    by.require_admin()
    if not re.fullmatch(r"xoxb-[\w-]+", bot_token, re.ASCII):
        raise Invalid("A bot token begins with xoxb-.", field="bot_token")
    app = SlackApp(
        organisation_id=by.organisation_id,
        bot_token=encryption.encrypt(bot_token),
        signing_secret=encryption.encrypt(signing_secret),
    )
    try:
        team = call(app, "auth_test")
    except SlackError as error:
        raise Invalid(
            f"Slack did not accept the token: {error.code}.", field="bot_token"
        ) from error
    app.team_id, app.team_name = team["team_id"], exact.clean(team["team"])[:200]
    with scope.of_organisation(by.organisation_id):
        if (before := app_of(by.organisation_id)) and before.team_id != app.team_id:
            disconnect(by=by)  # Its users and channels are another workspace's.
        app.save()
        record(
            "slack.connected", by.organisation_id, actor=by, content={"workspace": app.team_name}
        )


def disconnect(*, by: Member) -> None:
    by.require_admin()
    ours = {"organisation": by.organisation_id}
    with scope.of_organisation(by.organisation_id):
        SlackUser.objects.filter(**ours).delete()
        SlackMessage.objects.filter(**ours).delete()
        Queue.objects.filter(**ours).update(slack_channel="")
        if SlackApp.objects.filter(**ours).delete()[0]:
            record("slack.disconnected", by.organisation_id, actor=by)


def set_channel(queue: Queue, channel: str, *, by: Member) -> None:
    """Post the queue's requests in this channel. With none, its reviewers get direct messages."""
    by.require_admin()
    if channel == queue.slack_channel:
        return
    if channel:
        _greet(queue, channel)
    with scope.of_organisation(by.organisation_id):
        queue.slack_channel = channel
        queue.save(update_fields=["slack_channel"])
        content = {"queue": queue.name, "channel": channel}
        record("slack.channel_set", by.organisation_id, actor=by, content=content)


def _greet(queue: Queue, channel: str) -> None:
    """Post in the channel, so that a wrong id or a missing invitation shows now."""
    if not re.fullmatch(CHANNEL_ID, channel):
        raise Invalid(
            "Give the channel's id, such as C0123ABCD. Slack shows it in the channel's details.",
            field="channel",
        )
    if not (app := app_of(queue.organisation_id)):
        raise Invalid("Connect the Slack app first.")
    try:
        text = "Requests for approval will be posted here."
        call(app, "chat_postMessage", channel=channel, text=text)
    except SlackError as error:
        advice = "Invite the app to the channel, and try again."
        raise Invalid(f"Slack answered {error.code}. {advice}", field="channel") from error


def call(app: SlackApp, method: str, *, timeout: int = TIMEOUT, **arguments: Any) -> Any:
    from slack_sdk import WebClient  # Slow to import.
    from slack_sdk.errors import SlackApiError, SlackClientError

    token, url = encryption.decrypt(app.bot_token), settings.AGENTSTATE_SLACK_URL
    client = WebClient(token, base_url=url, timeout=timeout, retry_handlers=[])
    try:
        return getattr(client, method)(**arguments)
    except SlackApiError as error:
        answer = error.response
        wait = {name.lower(): value for name, value in answer.headers.items()}.get(
            "retry-after", ""
        )
        retry_in = timedelta(seconds=min(int(wait), 3600)) if wait.isdecimal() else None
        code = str(answer.get("error"))
        is_code = re.fullmatch(r"\w{1,60}", code)  # Or it quotes a proxy's page.
        raise SlackError(code if is_code else f"status {answer.status_code}", retry_in) from error
    except (SlackClientError, OSError) as error:
        raise SlackError("no answer") from error


def signed_by(team_id: str, body: bytes, headers: Mapping[str, str]) -> SlackApp | None:
    """The workspace's app whose signature the request has, if it was made in the last 5 minutes."""
    from slack_sdk.signature import SignatureVerifier

    with scope.everywhere():
        apps = [*SlackApp.objects.filter(team_id=exact.clean(team_id))]
    for app in apps:
        with suppress(TypeError, ValueError):  # A header or a body that is not even text.
            if SignatureVerifier(encryption.decrypt(app.signing_secret)).is_valid_request(
                body, headers
            ):
                return app
    return None
