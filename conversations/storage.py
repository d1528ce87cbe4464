"""Taking files out of Django's storage once the rows that named them are gone."""

from contextlib import suppress

from django.core.files.storage import default_storage

from accounts import scope
from conversations.models import Discard


def discard(organisation_id: int, path: str) -> None:
    """The sweeper removes it, if the transaction commits. A folder's path ends in a slash."""
    with scope.of_organisation(organisation_id):
        Discard.objects.create(organisation_id=organisation_id, path=path)


def remove_discarded() -> None:
    with scope.everywhere():
        discarded = list(Discard.objects.order_by("pk"))
    for one in discarded:
        with suppress(FileNotFoundError):
            for name in default_storage.listdir(one.path)[1] if one.path.endswith("/") else []:
                default_storage.delete(one.path + name)
            default_storage.delete(one.path)
        with scope.everywhere():
            one.delete()
