"""The outside world, which no fault reaches."""

import os
import uuid
from pathlib import Path

VOID = "void"


class Bank:
    """Each entry is a link, which is made whole or not at all, and needs no lock."""

    def __init__(self, folder=None):
        self.folder = Path(folder or os.environ["BANK"], "bank")
        self.folder.mkdir(exist_ok=True)
        self._inquiries = self.folder.with_name("inquiries")

    def pay(self, what, key):
        """It pays as often as it is told to, unless the key has been voided."""
        try:
            (self.folder / key).symlink_to(what)
        except FileExistsError:
            if self._under(key) == VOID:
                return False
            (self.folder / f"{key} {uuid.uuid4()}").symlink_to(what)
        return True

    def has_paid(self, key):
        """If not, it never will: the worker that was to pay may only be frozen."""
        try:
            (self.folder / key).symlink_to(VOID)
        except FileExistsError:
            return self._under(key) != VOID
        return False

    def note_inquiry(self):
        with self._inquiries.open("a") as file:
            file.write(".")

    @property
    def inquiries(self):
        return self._inquiries.stat().st_size if self._inquiries.exists() else 0

    @property
    def size(self):
        return len([*self.folder.iterdir()])

    @property
    def payments(self):
        """What each was, and its key."""
        entries = [(self._under(file.name), file.name.split()[0]) for file in self.folder.iterdir()]
        return [(what, key) for what, key in entries if what != VOID]

    def _under(self, name):
        return str((self.folder / name).readlink())
