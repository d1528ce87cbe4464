from django.db import migrations

from agentstate.core.migration_operations import DropDatabaseDefaults


class Migration(migrations.Migration):
    dependencies = [("accounts", "0007_safe_defaults")]

    operations = [
        DropDatabaseDefaults(
            Organisation="customer_agents",
            Member="password_links run_emails external_id",
        ),
        migrations.RemoveField(
            model_name="schema",
            name="needed",
        ),
    ]
