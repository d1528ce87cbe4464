import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import agentstate.core.encryption
import agentstate.core.policies
from agentstate.core.migration_operations import SHOW_EVERY_ROW


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0009_review_desk"),
        ("approvals", "0010_undo"),
        ("conversations", "0014_undo"),
        ("runtime", "0016_data_of_release_0_1"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Undo",
            fields=[
                (
                    "call",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="undo",
                        serialize=False,
                        to="runtime.toolcall",
                    ),
                ),
                ("chat_id", models.UUIDField()),
                ("agent", models.CharField(max_length=64)),
                ("is_from_toolbox", models.BooleanField(default=False)),
                ("tool", models.CharField(max_length=64)),
                ("undo_tool", models.CharField(blank=True, max_length=64)),
                ("acted_at", models.DateTimeField()),
                ("approval_id", models.UUIDField(null=True)),
                ("kept", agentstate.core.encryption.EncryptedField(null=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("has_fallen_due", models.BooleanField(default=False)),
                ("is_covered", models.BooleanField(default=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("owed", "Owed"),
                            ("unsettled", "Unsettled"),
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="owed",
                        max_length=9,
                    ),
                ),
                (
                    "cause",
                    models.CharField(
                        blank=True,
                        choices=[("asked", "Asked"), ("failure", "Failure"), ("expiry", "Expiry")],
                        max_length=7,
                    ),
                ),
                ("asked_at", models.DateTimeField(null=True)),
                ("batch", models.UUIDField(null=True)),
                ("key", models.UUIDField()),
                ("may_have_run", models.BooleanField(default=False)),
                ("needs_admin", models.BooleanField(default=False)),
                ("detail", models.TextField(blank=True)),
                ("finished_at", models.DateTimeField(null=True)),
            ],
        ),
        pgtrigger.migrations.RemoveTrigger(
            model_name="run",
            name="transitions",
        ),
        pgtrigger.migrations.RemoveTrigger(
            model_name="toolcall",
            name="transitions",
        ),
        migrations.AddField(
            model_name="run",
            name="undoes",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="schedule",
            name="at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="schedule",
            name="is_reminder",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="undo_after",
            field=models.DurationField(null=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="undo_tool",
            field=models.CharField(blank=True, db_default="", max_length=64),
        ),
        migrations.AlterField(
            model_name="run",
            name="kind",
            field=models.CharField(
                choices=[("agent", "Agent"), ("program", "Program"), ("undo", "Undo")],
                default="agent",
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="phase",
            field=models.CharField(
                choices=[
                    ("behind_another", "Behind Another"),
                    ("ready", "Ready"),
                    ("held_by_worker", "Held By Worker"),
                    ("held_by_program", "Held By Program"),
                    ("awaiting_decision", "Awaiting Decision"),
                    ("awaiting_answer", "Awaiting Answer"),
                    ("awaiting_event", "Awaiting Event"),
                    ("sleeping", "Sleeping"),
                    ("awaiting_retry", "Awaiting Retry"),
                    ("awaiting_deploy", "Awaiting Deploy"),
                    ("awaiting_program", "Awaiting Program"),
                    ("awaiting_sub_agents", "Awaiting Sub Agents"),
                    ("awaiting_undo", "Awaiting Undo"),
                    ("paused", "Paused"),
                    ("needs_attention", "Needs Attention"),
                    ("completed", "Completed"),
                    ("failed", "Failed"),
                    ("cancelled", "Cancelled"),
                ],
                default="behind_another",
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="cron",
            field=models.CharField(blank=True, max_length=200),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="status",
            field=models.CharField(
                choices=[
                    ("active", "Active"),
                    ("paused", "Paused"),
                    ("ended", "Ended"),
                    ("done", "Done"),
                ],
                default="active",
                max_length=6,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("undoes", None), _negated=True),
                fields=["undoes"],
                name="run_by_undone_call",
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(
                    ("may_have_happened", True), models.Q(("undo_tool", ""), _negated=True)
                ),
                fields=["organisation"],
                name="call_to_settle",
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="run",
            trigger=pgtrigger.compiler.Trigger(
                name="transitions",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="\n            IF concat_ws(' ', OLD.phase, NEW.phase) NOT IN ('awaiting_answer awaiting_sub_agents', 'awaiting_answer cancelled', 'awaiting_answer failed', 'awaiting_answer needs_attention', 'awaiting_answer paused', 'awaiting_answer ready', 'awaiting_decision awaiting_decision', 'awaiting_decision awaiting_program', 'awaiting_decision awaiting_sub_agents', 'awaiting_decision cancelled', 'awaiting_decision completed', 'awaiting_decision failed', 'awaiting_decision held_by_program', 'awaiting_decision needs_attention', 'awaiting_decision paused', 'awaiting_decision ready', 'awaiting_deploy awaiting_sub_agents', 'awaiting_deploy cancelled', 'awaiting_deploy failed', 'awaiting_deploy held_by_worker', 'awaiting_deploy needs_attention', 'awaiting_deploy paused', 'awaiting_deploy ready', 'awaiting_event awaiting_sub_agents', 'awaiting_event cancelled', 'awaiting_event failed', 'awaiting_event held_by_worker', 'awaiting_event needs_attention', 'awaiting_event paused', 'awaiting_event ready', 'awaiting_program awaiting_decision', 'awaiting_program awaiting_program', 'awaiting_program cancelled', 'awaiting_program completed', 'awaiting_program held_by_program', 'awaiting_program needs_attention', 'awaiting_program paused', 'awaiting_program ready', 'awaiting_retry awaiting_decision', 'awaiting_retry awaiting_program', 'awaiting_retry awaiting_sub_agents', 'awaiting_retry cancelled', 'awaiting_retry completed', 'awaiting_retry failed', 'awaiting_retry held_by_program', 'awaiting_retry held_by_worker', 'awaiting_retry needs_attention', 'awaiting_retry paused', 'awaiting_retry ready', 'awaiting_sub_agents awaiting_sub_agents', 'awaiting_sub_agents cancelled', 'awaiting_sub_agents failed', 'awaiting_sub_agents needs_attention', 'awaiting_sub_agents paused', 'awaiting_sub_agents ready', 'awaiting_undo awaiting_sub_agents', 'awaiting_undo cancelled', 'awaiting_undo failed', 'awaiting_undo needs_attention', 'awaiting_undo paused', 'awaiting_undo ready', 'behind_another cancelled', 'behind_another ready', 'cancelled ready', 'failed ready', 'held_by_program awaiting_program', 'held_by_program cancelled', 'held_by_program completed', 'held_by_program held_by_worker', 'held_by_program needs_attention', 'held_by_program ready', 'held_by_worker awaiting_answer', 'held_by_worker awaiting_decision', 'held_by_worker awaiting_deploy', 'held_by_worker awaiting_event', 'held_by_worker awaiting_program', 'held_by_worker awaiting_retry', 'held_by_worker awaiting_sub_agents', 'held_by_worker awaiting_undo', 'held_by_worker cancelled', 'held_by_worker completed', 'held_by_worker failed', 'held_by_worker held_by_program', 'held_by_worker held_by_worker', 'held_by_worker needs_attention', 'held_by_worker paused', 'held_by_worker ready', 'held_by_worker sleeping', 'needs_attention awaiting_decision', 'needs_attention awaiting_program', 'needs_attention awaiting_sub_agents', 'needs_attention cancelled', 'needs_attention completed', 'needs_attention failed', 'needs_attention held_by_program', 'needs_attention needs_attention', 'needs_attention ready', 'paused awaiting_decision', 'paused awaiting_program', 'paused awaiting_sub_agents', 'paused cancelled', 'paused completed', 'paused failed', 'paused held_by_program', 'paused needs_attention', 'paused paused', 'paused ready', 'ready awaiting_decision', 'ready awaiting_program', 'ready awaiting_sub_agents', 'ready awaiting_undo', 'ready cancelled', 'ready completed', 'ready failed', 'ready held_by_program', 'ready held_by_worker', 'ready needs_attention', 'ready paused', 'ready ready', 'sleeping awaiting_sub_agents', 'sleeping cancelled', 'sleeping failed', 'sleeping held_by_worker', 'sleeping needs_attention', 'sleeping paused', 'sleeping ready') THEN\n                RAISE EXCEPTION 'A run cannot go from % to %.', OLD.phase, NEW.phase;\n            END IF;\n            IF concat_ws(' ', NEW.phase, NEW.status) NOT IN ('awaiting_answer waiting', 'awaiting_decision waiting', 'awaiting_deploy waiting', 'awaiting_event waiting', 'awaiting_program waiting', 'awaiting_retry waiting', 'awaiting_undo waiting', 'behind_another queued', 'cancelled cancelled', 'completed completed', 'failed failed', 'held_by_program running', 'held_by_worker running', 'needs_attention needs_attention', 'paused waiting', 'ready queued', 'sleeping waiting')\n                AND NEW.phase <> 'awaiting_sub_agents' THEN\n                RAISE EXCEPTION 'A run that is % cannot show as %.', NEW.phase, NEW.status;\n            END IF;\n            RETURN NEW;\n        ",
                    hash="730c4268d380cc3496cd8eb63e6efb5e8a1ea928",
                    operation='UPDATE OF "phase", "status"',
                    pgid="pgtrigger_transitions_e9f1f",
                    table="runtime_run",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="toolcall",
            trigger=pgtrigger.compiler.Trigger(
                name="transitions",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="\n            IF concat_ws(' ', OLD.status, NEW.status, NEW.effect) NOT IN ('failed failed idempotent', 'failed failed once', 'failed succeeded idempotent', 'failed succeeded once', 'pending cancelled ', 'pending cancelled idempotent', 'pending cancelled once', 'pending cancelled read', 'pending cancelled transactional', 'pending expired ', 'pending expired idempotent', 'pending expired once', 'pending expired read', 'pending expired transactional', 'pending failed ', 'pending failed idempotent', 'pending failed once', 'pending failed read', 'pending failed transactional', 'pending rejected ', 'pending rejected idempotent', 'pending rejected once', 'pending rejected read', 'pending rejected transactional', 'pending started ', 'pending started idempotent', 'pending started once', 'pending started read', 'pending started transactional', 'pending succeeded read', 'started cancelled ', 'started cancelled read', 'started cancelled transactional', 'started failed ', 'started failed idempotent', 'started failed once', 'started failed read', 'started failed transactional', 'started pending ', 'started pending idempotent', 'started pending once', 'started pending read', 'started pending transactional', 'started started ', 'started started idempotent', 'started started read', 'started started transactional', 'started succeeded ', 'started succeeded idempotent', 'started succeeded once', 'started succeeded read', 'started succeeded transactional', 'started unknown idempotent', 'started unknown once', 'unknown failed ', 'unknown failed idempotent', 'unknown failed once', 'unknown failed read', 'unknown failed transactional', 'unknown started idempotent', 'unknown succeeded ', 'unknown succeeded idempotent', 'unknown succeeded once', 'unknown succeeded read', 'unknown succeeded transactional', 'unknown unknown ', 'unknown unknown idempotent', 'unknown unknown once', 'unknown unknown read', 'unknown unknown transactional')\n                OR OLD.status = 'failed' AND NOT OLD.may_have_happened THEN\n                RAISE EXCEPTION 'This call cannot go from % to %.', OLD.status, NEW.status;\n            END IF;\n            RETURN NEW;\n        ",
                    hash="42c1d286f376ed0935a6de3f739539bb2b7d8ef4",
                    operation='UPDATE OF "status"',
                    pgid="pgtrigger_transitions_472ba",
                    table="runtime_toolcall",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddConstraint(
            model_name="schedule",
            constraint=models.CheckConstraint(
                condition=models.Q(("cron", ""), ("at", None), _connector="XOR"),
                name="cron_or_one_time",
            ),
        ),
        migrations.AddField(
            model_name="undo",
            name="asked_by",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="undo",
            name="conversation",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="undos",
                to="conversations.conversation",
            ),
        ),
        migrations.AddField(
            model_name="undo",
            name="organisation",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="accounts.organisation",
            ),
        ),
        migrations.AddField(
            model_name="undo",
            name="run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="runtime.run",
            ),
        ),
        migrations.AddField(
            model_name="undo",
            name="sender",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddIndex(
            model_name="undo",
            index=models.Index(fields=["organisation", "due_at"], name="undo_by_due_time"),
        ),
        migrations.AddIndex(
            model_name="undo",
            index=models.Index(fields=["organisation", "status"], name="undo_by_status"),
        ),
        migrations.AddIndex(
            model_name="undo",
            index=models.Index(fields=["batch", "status", "acted_at"], name="undo_by_batch"),
        ),
        migrations.AddIndex(
            model_name="undo",
            index=models.Index(
                condition=models.Q(("needs_admin", True)),
                fields=["organisation"],
                name="undo_needs_admin",
            ),
        ),
        migrations.AddConstraint(
            model_name="undo",
            constraint=agentstate.core.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                command="ALL",
                name="undo_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="undo",
            constraint=agentstate.core.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(sender_id = (SELECT scope_member()), true) OR (SELECT true FROM conversations_conversation parent WHERE parent.id = conversation_id))",
                command="SELECT",
                name="undo_seen",
            ),
        ),
        # A kind of finding is new, and a turn's rank is the place of its gravest kind.
        migrations.RunSQL(
            f"{SHOW_EVERY_ROW}; UPDATE runtime_rehearsedturn SET rank = rank + 1 WHERE rank >= 3"
        ),
    ]
