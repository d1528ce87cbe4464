"""A released version's own code, from the git history."""

import subprocess

from tests.support.cluster import ROOT, missing

RELEASE_0_1 = "83ef589"


def run_0_1_instead(old, new):
    """Make the cluster `old` release 0.1, at the address and with the keys of `new`."""
    archive = subprocess.run(["git", "archive", RELEASE_0_1], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"This checkout lacks the commit {RELEASE_0_1}.")
    (code := old.folder / "released").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    old.environment["PYTHONPATH"] = f"{code}:{code}/client"
    old.cwd, old.port, old.url, old.keys = code, new.port, new.url, new.keys
