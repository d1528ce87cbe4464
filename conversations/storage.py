"""Taking files out of Django's storage once the rows that named them are gone."""

from contextlib import suppress

from django.core.files.storage import default_storage

from agentstate.accounts import scope
from agentstate.conversations.models import Discard
from agentstate.core import prepared

_BACKUP_LOCK = 4


def discard(organisation_id: int, path: str) -> None:
    """Have the scheduler delete a file once this commits. A folder's path ends in a slash."""
    with scope.of_organisation(organisation_id):
        Discard.objects.create(organisation_id=organisation_id, path=path)


def names_in(folder: str) -> list[str]:
    try:
        return default_storage.listdir(folder)[1]
    except FileNotFoundError:
        return []


def keep_files() -> None:
    """Keep the scheduler from deleting any file until this transaction ends."""
    prepared.execute("SELECT pg_advisory_xact_lock_shared($1, 0)", _BACKUP_LOCK)


def remove_discarded() -> None:
    with scope.everywhere():
        discarded = list(Discard.objects.order_by("pk"))
        # A backup that begins after this look does not name them; one that began before may.
        if not prepared.execute("SELECT pg_try_advisory_xact_lock($1, 0)", _BACKUP_LOCK)[0][0]:
            return
    for one in discarded:
        with suppress(FileNotFoundError):
            for name in names_in(one.path) if one.path.endswith("/") else []:
                default_storage.delete(one.path + name)
            default_storage.delete(one.path)
        with scope.everywhere():
            one.delete()
