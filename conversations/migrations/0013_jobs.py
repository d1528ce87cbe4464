import django.db.models.deletion
from django.db import migrations, models

JOBS_SO_FAR = """
SELECT set_config('agentstate.organisation', '*', true);
SET CONSTRAINTS ALL IMMEDIATE;
WITH unfinished AS (
    UPDATE conversations_import SET job_id = nextval('jobs_job_id_seq') WHERE due_at IS NOT NULL RETURNING *
)
INSERT INTO jobs_job (id, organisation_id, kind, subject, lane, due_at, epoch, is_held, failures, error)
SELECT job_id, organisation_id, 'import', '', 'all', due_at, 0, false, 0, ''
FROM unfinished;
INSERT INTO jobs_job (organisation_id, kind, subject, lane, due_at, epoch, is_held, failures, error)
SELECT organisation_id, 'file_removal', path, 'organisation ' || organisation_id, agentstate_now(), 0, false, 0, ''
FROM conversations_discard;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("conversations", "0012_foreign_keys"),
        ("jobs", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="import",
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
            model_name="import",
            name="import_due",
        ),
        migrations.RemoveField(
            model_name="import",
            name="claims",
        ),
        migrations.RemoveField(
            model_name="import",
            name="due_at",
        ),
        migrations.DeleteModel(
            name="Discard",
        ),
    ]
