"""Row-level security for the tables that Django and other libraries keep about members."""

from django.core.management import call_command
from django.db import migrations

MEMBER_COLUMNS = {
    "accounts_member_groups": "member_id",
    "accounts_member_user_permissions": "member_id",
    "account_emailaddress": "user_id",
}
UNUSED = [
    "account_emailconfirmation",
    "guardian_groupobjectpermission",
    "guardian_userobjectpermission",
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
        ("guardian", "0002_generic_permissions_index"),
    ]

    operations = [
        *(
            confine(table, f"(SELECT true FROM accounts_member m WHERE m.id = {column})")
            for table, column in MEMBER_COLUMNS.items()
        ),
        *(confine(table, "false") for table in UNUSED),
        migrations.RunPython(create_cache_table),
    ]
