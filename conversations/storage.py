"""Taking files out of Django's storage once the rows that named them are gone."""

from django.core.files.storage import default_storage

from agentstate.accounts import scope
from agentstate.conversations.models import Discard
from agentstate.core import database
from agentstate.core.sweeps import Sweep

_BACKUP_LOCK = 4
_removals = Sweep("Deleting a discarded file")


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
    database.execute("SELECT pg_advisory_xact_lock_shared(%s, 0)", [_BACKUP_LOCK])


def remove_discarded() -> None:
    with scope.everywhere():
        discarded = list(Discard.objects.order_by("pk"))
        # A backup that begins after this look does not name them; one that began before may.
        if not database.fetch_value("SELECT pg_try_advisory_xact_lock(%s, 0)", [_BACKUP_LOCK]):
            return
    _removals.run(_remove, discarded)


def _remove(discarded: Discard) -> None:
    path = discarded.path
    paths = [*(path + name for name in names_in(path)), path] if path.endswith("/") else [path]
    failures = []
    for file in paths:
        try:
            default_storage.delete(file)
        except Exception as error:  # The folder's other files still go.
            failures.append(error)
    if failures:
        raise failures[0]
    with scope.everywhere():
        discarded.delete()
