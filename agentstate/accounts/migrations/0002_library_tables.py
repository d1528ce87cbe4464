"""Row-level security for the tables that Django and other libraries keep about members."""

from django.core.management import call_command
from django.db import migrations

MEMBER_COLUMNS = {
    "accounts_member_groups": "member_id",
    "accounts_member_user_permissions": "member_id",
    "account_emailaddress": "user_id",
    "mfa_authenticator": "user_id",
    "socialaccount_socialaccount": "user_id",
}
PRIVATE = {"account_emailaddress", "mfa_authenticator", "socialaccount_socialaccount"}
OWN = " AND coalesce(user_id = (SELECT scope_member()), true)"
UNUSED = [
    "account_emailconfirmation",
    "guardian_groupobjectpermission",
    "guardian_userobjectpermission",
    "socialaccount_socialapp",
    "socialaccount_socialtoken",
]


def create_cache_table(*args: object, **kwargs: object) -> None:
    call_command("createcachetable", verbosity=0)


def confine(table: str, condition: str) -> migrations.RunSQL:
    return migrations.RunSQL(
        f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
        f"CREATE POLICY {table}_scope ON {table} USING ({condition})"
    )


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("account", "0009_emailaddress_unique_primary_email"),
        ("mfa", "0003_authenticator_type_uniq"),
        ("socialaccount", "0006_alter_socialaccount_extra_data"),
        ("guardian", "0002_generic_permissions_index"),
    ]

    operations = [
        *(
            confine(
                table,
                f"(SELECT true FROM accounts_member m WHERE m.id = {column})"
                + (OWN if table in PRIVATE else ""),
            )
            for table, column in MEMBER_COLUMNS.items()
        ),
        *(confine(table, "false") for table in UNUSED),
        migrations.RunPython(create_cache_table),
    ]
