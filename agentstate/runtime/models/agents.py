"""Who in an organisation may use an agent, and the agents that its admins have made."""

import pgtrigger
from django.contrib.postgres.fields import ArrayField
from django.db import models
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from agentstate.accounts.models import Member, Organisation, unindexed_key
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField
from agentstate.core.policies import Policy, follows, in_organisation

_WITH_ITS_AGENT = follows("runtime_agentaccess", "content_object_id")


class AgentAccess(models.Model):
    """Limits an agent to the holders of its grants. With no grants left, nobody may use it."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+", db_index=False)
    agent = models.CharField(max_length=64)

    class Meta:
        default_permissions = ()
        permissions = [("use_agent", "Can use")]
        constraints = [
            Policy(in_organisation(), name="agentaccess_scope"),
            models.UniqueConstraint(fields=["organisation", "agent"], name="one_access_per_agent"),
        ]


class MemberAgentGrant(UserObjectPermissionBase):
    content_object = models.ForeignKey(AgentAccess, models.CASCADE, related_name="member_grants")

    class Meta(UserObjectPermissionBase.Meta):
        abstract = False
        constraints = [Policy(_WITH_ITS_AGENT, name="memberagentgrant_scope")]


class GroupAgentGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(AgentAccess, models.CASCADE, related_name="group_grants")

    class Meta(GroupObjectPermissionBase.Meta):
        abstract = False
        constraints = [Policy(_WITH_ITS_AGENT, name="groupagentgrant_scope")]


class MadeAgent(models.Model):
    """An agent that an admin has made in the browser."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+", db_index=False)
    name = models.CharField(max_length=64)
    published = models.ForeignKey("AgentVersion", models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [
            Policy(in_organisation(), name="madeagent_scope"),
            models.UniqueConstraint(fields=["organisation", "name"], name="made_agent_name"),
        ]


class AgentVersion(models.Model):
    """One saved version of a `MadeAgent`. It never changes, so a run can finish on it."""

    organisation = unindexed_key(Organisation)
    agent = models.ForeignKey(MadeAgent, models.CASCADE, related_name="versions", db_index=False)
    name = models.CharField(max_length=64)  # Its agent's, so that one row is enough to run it.
    number = models.PositiveIntegerField()
    description = models.CharField(max_length=200, blank=True)
    instructions = ExactField()
    model = models.CharField(max_length=200, blank=True)  # Blank: the one that is connected.
    tools = ArrayField(models.CharField(max_length=64), default=list)
    saved_by = models.ForeignKey(Member, models.PROTECT, related_name="+", db_index=False)
    saved_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [
            Policy(in_organisation(), name="agentversion_scope"),
            models.UniqueConstraint(fields=["agent", "number"], name="agent_version_number"),
        ]
        triggers = [pgtrigger.Protect(name="immutable", operation=pgtrigger.Update)]
