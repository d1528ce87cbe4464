"""Everything that is encrypted at rest: secrets, sensitive values, keys, and what undos keep."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps

from agentstate.accounts import scope
from agentstate.core import encryption

BATCH = 500


def rotate() -> tuple[int, int]:
    """Re-encrypt every value with the first key. Returns the counts (re-encrypted, unreadable)."""
    done = unreadable = 0
    for rows, column, batch in _batches():
        with scope.everywhere():
            for pk, old in batch:
                if _is_readable(old):
                    new = encryption.encrypt(encryption.decrypt(old))
                    # Unless someone has set another value meanwhile.
                    done += rows.filter(pk=pk, **{column: old}).update(**{column: new})
                else:
                    unreadable += 1
    return done, unreadable


def count_unreadable() -> int:
    return sum(not _is_readable(value) for _, _, batch in _batches() for _, value in batch)


def _is_readable(ciphertext: str) -> bool:
    try:
        encryption.decrypt(ciphertext)
    except encryption.UnknownKey:
        return False
    return True


def _batches() -> Iterator[tuple[Any, str, list[tuple[Any, str]]]]:
    fields = (field for model in apps.get_models() for field in model._meta.fields)
    for field in (field for field in fields if isinstance(field, encryption.EncryptedField)):
        left = rows = field.model._default_manager.exclude(**{field.name: None}).order_by("pk")
        while True:
            with scope.everywhere():
                batch = list(left.values_list("pk", field.name)[:BATCH])
            if not batch:
                break
            yield rows, field.name, batch
            left = rows.filter(pk__gt=batch[-1][0])
