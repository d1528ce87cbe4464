import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.policies


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Order",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("number", models.CharField(max_length=20)),
                ("item", models.CharField(max_length=100)),
                ("total", models.DecimalField(decimal_places=2, max_digits=12)),
                ("status", models.CharField(max_length=100)),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="order_scope",
                    ),
                    models.UniqueConstraint(fields=("owner", "number"), name="order_number"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Reading",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("number", models.PositiveIntegerField()),
                ("kilojoules", models.FloatField()),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="reading_scope",
                    ),
                    models.UniqueConstraint(fields=("owner", "number"), name="reading_number"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Refund",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("amount", models.DecimalField(decimal_places=2, max_digits=12)),
                (
                    "order",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="refunds",
                        to="demo.order",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="refund_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Switch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="switch_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Document",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("kind", models.CharField(max_length=30)),
                ("facts", models.JSONField()),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="document_scope",
                    ),
                    models.UniqueConstraint(fields=("owner", "kind"), name="document_kind"),
                ],
            },
        ),
        migrations.CreateModel(
            name="LegacyReading",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("number", models.PositiveIntegerField()),
                ("watt_hours", models.PositiveIntegerField()),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="legacyreading_scope",
                    ),
                    models.UniqueConstraint(
                        fields=("owner", "number"), name="legacyreading_number"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Loan",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("reference", models.UUIDField(unique=True)),
                ("amount", models.DecimalField(decimal_places=2, max_digits=12)),
                ("months", models.PositiveSmallIntegerField()),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="loan_scope",
                    )
                ],
            },
        ),
    ]
