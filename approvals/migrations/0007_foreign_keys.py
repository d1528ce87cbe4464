import django.contrib.postgres.fields
from django.db import migrations, models

from agentstate.core.migration_operations import DropDatabaseDefaults, EnforceForeignKeys


class Migration(migrations.Migration):
    dependencies = [("approvals", "0006_digests")]

    operations = [
        EnforceForeignKeys(
            ApprovalRequest="organisation",
            Notification="organisation conversation sender",
        ),
        DropDatabaseDefaults(
            ApprovalRequest="code_level",
            Webhook="topics is_gone",
            Activity="retracted",
        ),
        migrations.AlterField(
            model_name="webhook",
            name="topics",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), default=list, size=None
            ),
        ),
    ]
