import django.contrib.auth.models
import django.contrib.auth.validators
import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.text
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.policies

FUNCTIONS = """
CREATE FUNCTION agentstate_now() RETURNS timestamptz STABLE PARALLEL SAFE
RETURN statement_timestamp();

-- NULL stands for every organisation. With no scope it gives 0, which no row has.
CREATE FUNCTION scope_organisation() RETURNS bigint
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    -- An analyst's role carries its organisation in its name, and cannot choose another. These
    -- two functions are named in full, so that its search_path cannot put others in their place.
    IF pg_catalog.starts_with(current_user, 'agentstate_analyst_') THEN
        RETURN pg_catalog.split_part(current_user, '_', 3);
    END IF;
    RETURN nullif(coalesce(nullif(current_setting('agentstate.organisation', true), ''), '0'), '*');
END $$;

CREATE FUNCTION set_scope(organisation bigint) RETURNS text
RETURN set_config('agentstate.organisation', organisation::text, true)
    || set_config('agentstate.member', '', true);

-- NULL stands for every member.
CREATE FUNCTION scope_member() RETURNS bigint STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN nullif(current_setting('agentstate.member', true), '');
END $$;

-- With `acting_for`, the member's columns are that user's, or NULL if there is none.
CREATE FUNCTION key_holder(key_digest text, acting_for text) RETURNS TABLE (
    id bigint, username varchar, is_active boolean, organisation_id bigint, role varchar,
    legal_hold boolean, memory_paused boolean, scopes varchar[], is_service boolean, max_requests int
) LANGUAGE plpgsql AS $$ BEGIN
    PERFORM set_config('agentstate.organisation', '*', true), set_config('agentstate.member', '', true);
    RETURN QUERY SELECT m.id, m.username, m.is_active, m.organisation_id, m.role, m.legal_hold,
        m.memory_paused, k.scopes, k.is_service AND holder.role = 'admin', o.max_requests
    FROM accounts_apikey k
    JOIN accounts_member holder ON holder.id = k.owner_id AND holder.is_active
    JOIN accounts_organisation o ON o.id = k.organisation_id
    LEFT JOIN accounts_member m ON m.organisation_id = o.id AND m.is_active AND m.id = CASE acting_for
        WHEN '' THEN holder.id
        ELSE coalesce(
            (SELECT named.id FROM accounts_member named WHERE named.username = acting_for),
            (SELECT named.id FROM accounts_member named
            WHERE named.organisation_id = o.id AND lower(named.username) = lower(acting_for))
        ) END
    WHERE k.digest = key_digest AND k.revoked_at IS NULL
        AND coalesce(k.expires_at > agentstate_now(), true);
END $$;

CREATE FUNCTION scope_groups() RETURNS int[] STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(SELECT group_id FROM accounts_member_groups WHERE member_id = scope_member());
END $$;
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.RunSQL(FUNCTIONS),
        migrations.CreateModel(
            name="Organisation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=64,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}\\Z",
                                "Use up to 64 letters, digits, dots, - and _.",
                            )
                        ],
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("max_runs", models.PositiveIntegerField(blank=True, null=True)),
                ("max_requests", models.PositiveIntegerField(blank=True, null=True)),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(id = (SELECT scope_organisation()), true)",
                        command="ALL",
                        name="organisation_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Member",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                (
                    "last_login",
                    models.DateTimeField(blank=True, null=True, verbose_name="last login"),
                ),
                (
                    "is_superuser",
                    models.BooleanField(
                        default=False,
                        help_text="Designates that this user has all permissions without explicitly assigning them.",
                        verbose_name="superuser status",
                    ),
                ),
                (
                    "username",
                    models.CharField(
                        error_messages={"unique": "A user with that username already exists."},
                        help_text="Required. 150 characters or fewer. Letters, digits and @/./+/-/_ only.",
                        max_length=150,
                        unique=True,
                        validators=[django.contrib.auth.validators.UnicodeUsernameValidator()],
                        verbose_name="username",
                    ),
                ),
                (
                    "email",
                    models.EmailField(blank=True, max_length=254, verbose_name="email address"),
                ),
                (
                    "is_staff",
                    models.BooleanField(
                        default=False,
                        help_text="Designates whether the user can log into this admin site.",
                        verbose_name="staff status",
                    ),
                ),
                (
                    "is_active",
                    models.BooleanField(
                        default=True,
                        help_text="Designates whether this user should be treated as active. Unselect this instead of deleting accounts.",
                        verbose_name="active",
                    ),
                ),
                (
                    "date_joined",
                    models.DateTimeField(
                        default=django.utils.timezone.now, verbose_name="date joined"
                    ),
                ),
                (
                    "role",
                    models.CharField(
                        choices=[("user", "User"), ("reviewer", "Reviewer"), ("admin", "Admin")],
                        default="user",
                        max_length=8,
                    ),
                ),
                ("legal_hold", models.BooleanField(default=False)),
                ("memory_paused", models.BooleanField(default=False)),
                ("erased", models.BooleanField(default=False)),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True,
                        help_text="The groups this user belongs to. A user will get all permissions granted to each of their groups.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.group",
                        verbose_name="groups",
                    ),
                ),
                (
                    "user_permissions",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Specific permissions for this user.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.permission",
                        verbose_name="user permissions",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="members",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="ALL",
                        name="member_scope",
                    ),
                    models.UniqueConstraint(
                        django.db.models.functions.text.Lower("username"),
                        name="member_name",
                        violation_error_message="That name is taken.",
                    ),
                ],
            },
            managers=[
                ("objects", django.contrib.auth.models.UserManager()),
            ],
        ),
        migrations.CreateModel(
            name="Group",
            fields=[
                (
                    "group_ptr",
                    models.OneToOneField(
                        auto_created=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        parent_link=True,
                        primary_key=True,
                        serialize=False,
                        to="auth.group",
                    ),
                ),
                ("title", models.CharField(max_length=64)),
                ("follows_role", models.BooleanField(default=False)),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="groups",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "ordering": ["-follows_role", "title"],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="ALL",
                        name="group_scope",
                    ),
                    models.UniqueConstraint(fields=("organisation", "title"), name="group_title"),
                    models.UniqueConstraint(
                        condition=models.Q(("follows_role", True)),
                        fields=("organisation",),
                        name="one_role_group",
                    ),
                ],
            },
            bases=("auth.group",),
            managers=[
                ("objects", django.contrib.auth.models.GroupManager()),
            ],
        ),
        migrations.CreateModel(
            name="ApiKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("label", models.CharField(max_length=64)),
                ("prefix", models.CharField(max_length=12)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                (
                    "scopes",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(
                            choices=[
                                ("conversations", "Conversations and runs"),
                                ("memory", "Memory"),
                                ("approvals", "Your own requests and calls"),
                                ("review", "Reviewing in your queues"),
                                ("admin", "What an admin may do"),
                            ],
                            max_length=13,
                        ),
                        size=None,
                    ),
                ),
                ("is_service", models.BooleanField(default=False)),
                ("expires_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="keys",
                        to=settings.AUTH_USER_MODEL,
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
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="apikey_scope",
                    )
                ],
            },
        ),
    ]
