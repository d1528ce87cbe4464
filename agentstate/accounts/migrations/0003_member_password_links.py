from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_library_tables"),
    ]

    operations = [
        migrations.AddField(
            model_name="member",
            name="password_links",
            field=models.IntegerField(db_default=0, default=0),
        ),
    ]
