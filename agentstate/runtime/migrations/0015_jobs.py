import django.db.models.deletion
from django.db import migrations, models

JOBS_SO_FAR = """
SELECT set_config('agentstate.organisation', '*', true);
SET CONSTRAINTS ALL IMMEDIATE;
WITH unfinished AS (
    UPDATE runtime_rehearsal SET job_id = nextval('jobs_job_id_seq') WHERE due_at IS NOT NULL RETURNING *
)
INSERT INTO jobs_job (id, organisation_id, kind, subject, lane, due_at, epoch, is_held, failures, error)
SELECT job_id, organisation_id,
    CASE WHEN started_by_id IS NULL THEN 'command_rehearsal' ELSE 'rehearsal' END, '',
    CASE WHEN started_by_id IS NULL THEN id::text ELSE 'organisation ' || organisation_id END, due_at, 0, false, crashes, ''
FROM unfinished;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0001_initial"),
        ("runtime", "0014_foreign_keys"),
    ]

    operations = [
        migrations.AddField(
            model_name="rehearsal",
            name="job",
            field=models.OneToOneField(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="jobs.job",
            ),
        ),
        migrations.RunSQL([JOBS_SO_FAR]),
        migrations.RemoveIndex(
            model_name="rehearsal",
            name="rehearsal_due",
        ),
        migrations.RemoveField(
            model_name="rehearsal",
            name="crashes",
        ),
        migrations.RemoveField(
            model_name="rehearsal",
            name="due_at",
        ),
        migrations.RemoveField(
            model_name="rehearsal",
            name="epoch",
        ),
    ]
