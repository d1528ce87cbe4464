from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("conversations", "0004_one_checkpoint_writer"),
    ]

    operations = [
        migrations.AddField(
            model_name="conversation",
            name="wants_title",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="import",
            name="memories",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="import",
            name="notes",
            field=models.JSONField(db_default=[], default=list),
        ),
    ]
