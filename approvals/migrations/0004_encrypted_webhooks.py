from typing import Any

from django.db import migrations, models

from agentstate.accounts import scope
from agentstate.core import encryption


def encrypt(apps: Any, editor: Any) -> None:
    webhooks = apps.get_model("approvals", "Webhook").objects
    with scope.everywhere():
        for pk, url, secret in webhooks.values_list("pk", "encrypted_url", "encrypted_secret"):
            webhooks.filter(pk=pk).update(
                encrypted_url=encryption.encrypt(url), encrypted_secret=encryption.encrypt(secret)
            )


class Migration(migrations.Migration):
    dependencies = [("approvals", "0003_topics")]

    operations = [
        migrations.AlterField("webhook", "url", encryption.EncryptedField(db_column="url")),
        migrations.AlterField("webhook", "secret", encryption.EncryptedField(db_column="secret")),
        migrations.RenameField("webhook", "url", "encrypted_url"),
        migrations.RenameField("webhook", "secret", "encrypted_secret"),
        migrations.AddField(
            "webhook", "is_gone", models.BooleanField(db_default=False, default=False)
        ),
        migrations.AddField("webhook", "paused_until", models.DateTimeField(null=True)),
        migrations.RunPython(encrypt),
    ]
