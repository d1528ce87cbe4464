import django.db.models.deletion
from django.db import migrations, models

from agentstate.core.migration_operations import DropDatabaseDefaults, EnforceForeignKeys


class Migration(migrations.Migration):
    dependencies = [("runtime", "0013_phases")]

    operations = [
        EnforceForeignKeys(
            Run="organisation owner parent root version stopped_by",
            ToolCall="approval branch confirmation conversation organisation owner child",
            OutsideEvent="organisation owner sender",
            Answer="organisation owner run sender",
            Spending="organisation owner",
            Hook="conversation",
            Delivery="run",
            ModelCall="organisation owner run",
            Tick="run",
            Exchange="conversation organisation owner previous run",
            AgentVersion="organisation",
            ChatInSet="conversation organisation",
            RehearsedChat="conversation organisation",
            RehearsedTurn="organisation",
            McpSession="conversation organisation owner",
        ),
        DropDatabaseDefaults(
            Run="kind cache_write_tokens cached_tokens has_children reasoning_tokens is_triggered",
            ToolCall="may_have_happened confirms_repeat stopped is_question",
            Spending="requests input_tokens output_tokens cached_tokens cache_write_tokens reasoning_tokens",
            ModelCall="input_tokens output_tokens cached_tokens",
        ),
        migrations.RemoveIndex(
            model_name="toolcall",
            name="call_repeats",
        ),
        migrations.AlterField(
            model_name="answer",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.DO_NOTHING, related_name="+", to="runtime.run"
            ),
        ),
        migrations.AlterField(
            model_name="exchange",
            name="previous",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="runtime.exchange",
            ),
        ),
        migrations.AlterField(
            model_name="exchange",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.DO_NOTHING, related_name="+", to="runtime.run"
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["conversation", "digest"], name="call_by_digest"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(("child", None), _negated=True),
                fields=["child"],
                name="call_by_child",
            ),
        ),
    ]
