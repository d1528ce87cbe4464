from django.db import migrations, models

JOBS_SO_FAR = """
SELECT set_config('agentstate.organisation', '*', true);
SET CONSTRAINTS ALL IMMEDIATE;
UPDATE memory_snippet SET awaits_distillation = true WHERE distil_at IS NOT NULL;
INSERT INTO jobs_job (organisation_id, kind, subject, lane, due_at, epoch, is_held, failures, error)
SELECT organisation_id, 'distillation', conversation_id, 'organisation ' || organisation_id, min(distil_at), 0, false, 0, ''
FROM memory_snippet WHERE distil_at IS NOT NULL GROUP BY organisation_id, conversation_id;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0001_initial"),
        ("memory", "0006_foreign_keys"),
    ]

    operations = [
        migrations.AddField(
            model_name="snippet",
            name="awaits_distillation",
            field=models.BooleanField(default=False),
        ),
        migrations.RunSQL([JOBS_SO_FAR]),
        migrations.RemoveIndex(
            model_name="snippet",
            name="snippet_due",
        ),
        migrations.RemoveField(
            model_name="snippet",
            name="distil_at",
        ),
        migrations.RemoveField(
            model_name="snippet",
            name="distil_tries",
        ),
    ]
