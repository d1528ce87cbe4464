"""An organisation's Slack app, its members' users there, and the messages that it has posted."""

from django.db import models
from django.db.models import Q

from agentstate.accounts.models import Member, Organisation
from agentstate.approvals.models.requests import ApprovalRequest
from agentstate.core.encryption import EncryptedField
from agentstate.core.policies import NOT_FOR_MEMBERS, Policy, owned


class SlackApp(models.Model):
    organisation = models.OneToOneField(
        Organisation, models.CASCADE, primary_key=True, related_name="+"
    )
    team_id = models.CharField(max_length=32, db_index=True)
    team_name = models.CharField(max_length=200)
    bot_token = EncryptedField()
    signing_secret = EncryptedField()

    class Meta:
        constraints = [Policy(NOT_FOR_MEMBERS, name="slackapp_scope")]


class SlackUser(models.Model):
    member = models.OneToOneField(
        Member, models.CASCADE, primary_key=True, related_name="slack_user"
    )
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+")
    slack_id = models.CharField(max_length=32, blank=True)  # Blank until they have sent a code.
    slack_name = models.CharField(max_length=200, blank=True)
    code_digest = models.CharField(max_length=64, blank=True)
    code_expires_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            Policy(owned("member_id"), name="slackuser_scope"),
            models.UniqueConstraint(
                fields=["organisation", "slack_id"], condition=~Q(slack_id=""), name="slack_user_id"
            ),
        ]


class SlackMessage(models.Model):
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+")
    request = models.ForeignKey(ApprovalRequest, models.CASCADE, related_name="slack_messages")
    destination = models.CharField(max_length=32)  # A channel's id, or a user's.
    # What Slack calls the message. For a direct one, the channel is not the user's id.
    channel = models.CharField(max_length=32)
    ts = models.CharField(max_length=32)
    digest = models.CharField(max_length=64)  # Of what it shows.

    class Meta:
        constraints = [Policy(NOT_FOR_MEMBERS, name="slackmessage_scope")]
