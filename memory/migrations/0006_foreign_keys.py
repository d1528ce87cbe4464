from django.db import migrations

from agentstate.core.migration_operations import EnforceForeignKeys


class Migration(migrations.Migration):
    dependencies = [("memory", "0005_forgetting")]

    operations = [
        EnforceForeignKeys(
            Memory="organisation owner",
            Recollection="conversation organisation owner",
            Snippet="conversation organisation owner",
            Withdrawal="conversation organisation owner",
            Tombstone="organisation owner",
        ),
    ]
