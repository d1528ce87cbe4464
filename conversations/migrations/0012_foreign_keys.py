from django.db import migrations, models

from agentstate.core.migration_operations import DropDatabaseDefaults, EnforceForeignKeys


class Migration(migrations.Migration):
    dependencies = [("conversations", "0011_readings")]

    operations = [
        EnforceForeignKeys(
            Branch="organisation owner parent named_by caller",
            Artifact="organisation owner",
            Discard="organisation",
            GroupShare="organisation owner",
            Import="organisation owner",
            MemberShare="organisation owner",
            Passage="conversation organisation owner",
            Prompt="organisation owner",
            Thread="organisation owner",
            ThreadEntry="organisation owner thread",
            ThreadPart="organisation owner thread",
            Checkpoint="organisation owner",
            SensitiveValue="conversation organisation owner sender",
            Unread="conversation organisation owner",
            Feedback="conversation organisation owner",
            DeletedConversation="organisation owner",
            Reading="organisation owner",
        ),
        DropDatabaseDefaults(
            Conversation="wants_title handed_over speaker",
            Import="memories notes",
            Retention="quotes_for",
        ),
        migrations.AddIndex(
            model_name="branch",
            index=models.Index(
                condition=models.Q(("parent", None), _negated=True),
                fields=["parent"],
                name="branch_by_parent",
            ),
        ),
    ]
