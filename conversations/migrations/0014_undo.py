from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("conversations", "0013_jobs"),
    ]

    operations = [
        migrations.AddField(
            model_name="conversation",
            name="is_of_undo",
            field=models.BooleanField(db_default=False),
        ),
    ]
