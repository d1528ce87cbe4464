import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.encryption
import agentstate.core.exact
import agentstate.core.policies

FUNCTIONS = r"""
DROP FUNCTION scope_queues;

-- The groups of any of these members. 0 stands for the admins.
CREATE FUNCTION groups_of(members bigint[]) RETURNS bigint[]
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT group_id FROM accounts_member_groups WHERE member_id = ANY (members)
        UNION SELECT 0 FROM accounts_member WHERE id = ANY (members) AND role = 'admin'
    );
END $$;

-- The queues in which any of these members may review.
CREATE FUNCTION queues_of(members bigint[]) RETURNS bigint[]
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT content_object_id FROM approvals_membergrant WHERE user_id = ANY (members)
        UNION SELECT content_object_id FROM approvals_groupgrant
        WHERE group_id = ANY ((SELECT groups_of(members))::bigint[])
    );
END $$;

-- The members whose deputy the scope's member is now.
CREATE FUNCTION scope_principals() RETURNS bigint[] STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT principal_id FROM approvals_deputy WHERE deputy_id = (SELECT scope_member())
            AND starts_at <= agentstate_now() AND agentstate_now() < ends_at
    );
END $$;

-- The value at a path in a request's arguments, to compare and sort by. Text that is a number
-- becomes that number, since a Decimal is stored as text. With no such value it gives `missing`.
CREATE FUNCTION argument_at(arguments json, path text[], missing jsonb) RETURNS jsonb
IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ DECLARE
    value jsonb := CASE WHEN strpos(arguments::text, '\u') = 0 THEN arguments::jsonb
        ELSE clean_json(arguments) END #> path;
BEGIN
    RETURN CASE
        WHEN value #>> '{}' ~ '^-?(0|[1-9][0-9]*)(\.[0-9]+)?$' AND length(value #>> '{}') < 80
        THEN to_jsonb(trim_scale((value #>> '{}')::numeric))
        ELSE coalesce(nullif(value, 'null'), missing)
    END;
END $$;
"""

TRACE_PENDING = """
SELECT set_config('agentstate.organisation', '*', true);
INSERT INTO jobs_job (organisation_id, kind, subject, lane, due_at, epoch, is_held, failures, error)
SELECT organisation_id, 'evidence', id, 'organisation ' || organisation_id, agentstate_now(), 0, false, 0, ''
FROM approvals_approvalrequest WHERE status = 'pending' AND queue_id NOTNULL AND checkpoint_id NOTNULL;
SET CONSTRAINTS ALL IMMEDIATE;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0009_review_desk"),
        ("approvals", "0008_jobs"),
        ("conversations", "0013_jobs"),
        ("jobs", "0002_review_desk"),
    ]

    operations = [
        migrations.CreateModel(
            name="Deputy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("starts_at", models.DateTimeField(null=True)),
                ("ends_at", models.DateTimeField(null=True)),
                (
                    "deputy",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "principal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="passes",
                        to="approvals.approvalrequest",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(principal_id = (SELECT scope_member()), true) OR deputy_id = (SELECT scope_member()))",
                        command="ALL",
                        name="deputy_scope",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("request", None), ("ends_at", None), _connector="XOR"),
                        name="period_or_request",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="SlackApp",
            fields=[
                (
                    "organisation",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="accounts.organisation",
                    ),
                ),
                ("team_id", models.CharField(db_index=True, max_length=32)),
                ("team_name", models.CharField(max_length=200)),
                ("bot_token", agentstate.core.encryption.EncryptedField()),
                ("signing_secret", agentstate.core.encryption.EncryptedField()),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="slackapp_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="SlackMessage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("destination", models.CharField(max_length=32)),
                ("channel", models.CharField(max_length=32)),
                ("ts", models.CharField(max_length=32)),
                ("digest", models.CharField(max_length=64)),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="slack_messages",
                        to="approvals.approvalrequest",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="slackmessage_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="SlackUser",
            fields=[
                (
                    "member",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="slack_user",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("slack_id", models.CharField(blank=True, max_length=32)),
                ("slack_name", models.CharField(blank=True, max_length=200)),
                ("code_digest", models.CharField(blank=True, max_length=64)),
                ("code_expires_at", models.DateTimeField(null=True)),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(member_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="slackuser_scope",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("slack_id", ""), _negated=True),
                        fields=("organisation", "slack_id"),
                        name="slack_user_id",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="StandingApproval",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("tool", models.CharField(max_length=64)),
                ("when", agentstate.core.exact.ExactField()),
                ("per_day", models.PositiveIntegerField()),
                ("sum_per_day", agentstate.core.exact.ExactField()),
                ("until", models.DateTimeField()),
                ("levels", models.JSONField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("active", "Active"),
                            ("expired", "Expired"),
                            ("suspended", "Suspended"),
                            ("revoked", "Revoked"),
                            ("lapsed", "Lapsed"),
                        ],
                        default="active",
                        max_length=9,
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                (
                    "organisation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "reviewer",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("state", "active")),
                        fields=["organisation", "tool"],
                        name="standing_active",
                    )
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(reviewer_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="standingapproval_scope",
                    )
                ],
            },
        ),
        migrations.RemoveConstraint(
            model_name="approvalrequest",
            name="request_scope",
        ),
        migrations.RunSQL(
            sql=[FUNCTIONS],
        ),
        migrations.AddField(
            model_name="activity",
            name="on_behalf_of",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="allows_standing",
            field=models.BooleanField(default=True),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="evidence",
            field=agentstate.core.exact.ExactField(null=True),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="is_named",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="named_groups",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="named_members",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="spot_check",
            field=models.CharField(
                blank=True,
                choices=[("due", "Due"), ("fine", "Fine"), ("objected", "Objected")],
                max_length=8,
            ),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="stand_ins",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="stands_out",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="voted_for",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="queue",
            name="slack_channel",
            field=models.CharField(blank=True, max_length=32),
        ),
        migrations.AddField(
            model_name="rule",
            name="forbids_standing",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="activity",
            name="kind",
            field=models.CharField(
                choices=[
                    ("requested", "Requested"),
                    ("voted", "Voted"),
                    ("retracted", "Retracted"),
                    ("commented", "Commented"),
                    ("kept", "Kept"),
                    ("edited", "Edited"),
                    ("escalated", "Escalated"),
                    ("rerouted", "Rerouted"),
                    ("passed", "Passed"),
                    ("assigned", "Assigned"),
                    ("approved", "Approved"),
                    ("rejected", "Rejected"),
                    ("expired", "Expired"),
                    ("cancelled", "Cancelled"),
                    ("executed", "Executed"),
                    ("failed", "Failed"),
                    ("checked", "Checked"),
                    ("objected", "Objected"),
                ],
                max_length=9,
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="approvalrequest",
            trigger=pgtrigger.compiler.Trigger(
                name="review_stays_review",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition="WHEN (NEW.queue_id ISNULL AND NOT NEW.is_named AND (OLD.queue_id NOTNULL OR OLD.is_named))",
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="1de29e2122b53fe42c4944f4479ed03000e8867d",
                    operation="UPDATE",
                    pgid="pgtrigger_review_stays_review_2b4d7",
                    table="approvals_approvalrequest",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="standing",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="uses",
                to="approvals.standingapproval",
            ),
        ),
        migrations.AddIndex(
            model_name="approvalrequest",
            index=models.Index(
                condition=models.Q(("standing", None), _negated=True),
                fields=["standing", "created_at"],
                name="request_by_standing",
            ),
        ),
        migrations.AddIndex(
            model_name="approvalrequest",
            index=models.Index(
                condition=models.Q(("spot_check", "due")),
                fields=["organisation"],
                name="request_to_check",
            ),
        ),
        migrations.AddConstraint(
            model_name="approvalrequest",
            constraint=agentstate.core.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(requester_id = (SELECT scope_member()), true) OR queue_id = ANY ((SELECT queues_of(ARRAY[scope_member()]))::bigint[]) OR is_named AND (named_members && (SELECT ARRAY[scope_member()]) OR named_groups && (SELECT groups_of(ARRAY[scope_member()]))) OR (SELECT scope_member()) = ANY (stand_ins) OR status = 'pending' AND (queue_id = ANY ((SELECT queues_of(scope_principals()))::bigint[]) OR is_named AND (named_members && (SELECT scope_principals()) OR named_groups && (SELECT groups_of(scope_principals())))))",
                command="ALL",
                name="request_scope",
            ),
        ),
        migrations.RunSQL(
            sql=[TRACE_PENDING],
        ),
    ]
