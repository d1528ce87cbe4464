"""A migrated data folder for the tests to copy. Migrating a new one takes over ten seconds."""

import hashlib
import shutil

from agentstate.server.embedded.folder import DataFolder
from tests.support.cluster import ROOT, Cluster

CACHE = ROOT / ".pytest_cache/migrated"
# What decides the folder's content.
SOURCES = ["requirements.txt", "agentstate/server/embedded/*.py", "agentstate/operations/*.py"]
SOURCES += ["*/migrations/*.py", "agentstate/*/migrations/*.py"]


def copy_to(folder):
    """The copy has fsync off. That shows only if the machine crashes, not a process."""
    files = sorted({path.resolve() for pattern in SOURCES for path in ROOT.glob(pattern)})
    template = CACHE / hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    with DataFolder(CACHE).locked("making"):  # One process makes it for all.
        if not template.exists():
            _make(template)
        shutil.copytree(template / "data", folder, dirs_exist_ok=True)


def _make(template):
    for outdated in filter(lambda path: path.is_dir(), CACHE.iterdir()):
        shutil.rmtree(outdated)
    Cluster(draft := CACHE / "draft").run("migrate")
    DataFolder(draft / "data").remember("postgresql_port", lambda known: "")  # Each copy chooses.
    with (draft / "data/postgresql/postgresql.auto.conf").open("a") as settings:
        settings.write("fsync = off\n")
    draft.rename(template)
