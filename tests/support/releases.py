"""The code of an earlier commit, from the git history."""

import subprocess

from tests.support.cluster import ROOT, missing


def run_code_of(commit, cluster):
    """Make a cluster that has not started yet run this commit's code."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"This checkout lacks the commit {commit}.")
    (code := cluster.folder / commit).mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    cluster.environment["PYTHONPATH"] = f"{code}:{code}/client"
    cluster.cwd = code
    return cluster
