import django.contrib.postgres.indexes
import django.contrib.postgres.search
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.exact
import agentstate.core.policies

FUNCTIONS = """
-- No RETURNING: whoever writes an event may have no right to read it.
CREATE FUNCTION record_event(given jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    event record := jsonb_populate_record(NULL::audit_event, given);
BEGIN
    event.id := nextval('audit_event_id_seq');
    event.at := agentstate_now();
    INSERT INTO audit_event SELECT (event::audit_event).*;
    INSERT INTO audit_content (event_id, organisation_id, salt, body) VALUES (
        event.id, event.organisation_id, decode(given ->> 'salt', 'hex'), (given ->> 'body')::json
    );
    INSERT INTO audit_unsealed (event_id, organisation_id) VALUES (event.id, event.organisation_id);
END $$;
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RunSQL(FUNCTIONS),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("action", models.TextField()),
                ("agent", models.TextField(default="")),
                ("tool", models.TextField(default="")),
                ("outcome", models.TextField(default="")),
                ("conversation_id", models.UUIDField(null=True)),
                ("checkpoint_id", models.BigIntegerField(null=True)),
                ("run_id", models.UUIDField(null=True)),
                ("call_id", models.UUIDField(null=True)),
                ("approval_id", models.UUIDField(null=True)),
                ("facts", models.JSONField(default=dict)),
                ("content_digest", models.BinaryField()),
                (
                    "actor",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["organisation", "at", "id"], name="event_by_time"),
                    models.Index(
                        fields=["organisation", "action", "at", "id"], name="event_by_action_time"
                    ),
                    models.Index(
                        fields=["organisation", "user", "at", "id"], name="event_by_user_time"
                    ),
                    models.Index(
                        condition=models.Q(("agent", ""), _negated=True),
                        fields=["organisation", "agent", "at", "id"],
                        name="event_by_agent_time",
                    ),
                    models.Index(
                        condition=models.Q(("tool", ""), _negated=True),
                        fields=["organisation", "tool", "at", "id"],
                        name="event_by_tool_time",
                    ),
                    models.Index(
                        condition=models.Q(("outcome", ""), _negated=True),
                        fields=["organisation", "outcome", "at", "id"],
                        name="event_by_outcome_time",
                    ),
                    models.Index(
                        condition=models.Q(
                            (
                                "action__in",
                                [
                                    "conversation.deleted",
                                    "conversation.frozen",
                                    "conversation.thawed",
                                ],
                            )
                        ),
                        fields=["conversation_id"],
                        name="event_removal",
                    ),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="INSERT",
                        name="event_write",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="event_scope",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Content",
            fields=[
                (
                    "event",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="content",
                        serialize=False,
                        to="audit.event",
                    ),
                ),
                ("salt", models.BinaryField()),
                ("body", agentstate.core.exact.ExactField()),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="INSERT",
                        name="content_write",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="content_scope",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Link",
            fields=[
                (
                    "event",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="link",
                        serialize=False,
                        to="audit.event",
                    ),
                ),
                ("number", models.BigIntegerField()),
                ("digest", models.BinaryField()),
                ("hash", models.BinaryField()),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="link_scope",
                    ),
                    models.UniqueConstraint(fields=("organisation", "number"), name="link_number"),
                ],
            },
        ),
        migrations.CreateModel(
            name="SearchEntry",
            fields=[
                (
                    "event",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="search_entry",
                        serialize=False,
                        to="audit.event",
                    ),
                ),
                ("terms", django.contrib.postgres.search.SearchVectorField()),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "indexes": [
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["terms"], gin_pending_list_limit=256, name="searchentry_terms"
                    )
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="INSERT",
                        name="searchentry_write",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL AND terms @@ nullif(current_setting('agentstate.search', true), '')::tsquery",
                        command="ALL",
                        name="searchentry_search",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Unsealed",
            fields=[
                (
                    "event",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="unsealed",
                        serialize=False,
                        to="audit.event",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="INSERT",
                        name="unsealed_write",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="unsealed_scope",
                    ),
                ],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="event",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit record is append-only.';",
                    hash="62ca9aeb2308e62c110f6b20ff238dc97ec3f655",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_7d947",
                    table="audit_event",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="content",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit record is append-only.';",
                    hash="ae92778bcafcbd5ce457924197e23fbc46502866",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_481a8",
                    table="audit_content",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="link",
            trigger=pgtrigger.compiler.Trigger(
                name="append_only",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'The audit record is append-only.';",
                    hash="4d219612b4ee687e0901c3f4b28fe563c2a3c7fe",
                    level="STATEMENT",
                    operation="UPDATE OR DELETE OR TRUNCATE",
                    pgid="pgtrigger_append_only_aec60",
                    table="audit_link",
                    when="BEFORE",
                ),
            ),
        ),
    ]
