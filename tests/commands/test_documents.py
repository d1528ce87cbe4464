"""`agentstate documents`, with no server running and with one that is killed."""

import os

import pytest

from tests.support.cluster import Cluster, eventually
from tests.support.files import paragraph, word

pytestmark = pytest.mark.slow


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_a_folder_again_does_only_what_has_changed_and_a_backup_has_it(tmp_path, demo_data):
    cluster = Cluster(tmp_path, copy_of=demo_data, AGENTSTATE_EMBEDDINGS="none")
    files = {"a.md": b"Bikes", "it/b.docx": word(paragraph("Cables")), "c.txt": b"Cars"}
    folder = write(tmp_path / "rules", files | {".git/x": b"x", "~$b.docx": b"x", "d.pdf": b"%PDF"})

    def add(*arguments):
        done = cluster.run("documents", "add", "rules", *arguments, check=False)
        return done.returncode, done.stdout, done.stderr

    cluster.run("documents", "list", "policies")
    with cluster.postgres.in_use():  # Or each command would start and stop it.
        status, said, problems = add(folder, "--for", "managers")
        assert (status, "d.pdf: The PDF is damaged." in problems) == (1, True)
        assert (
            said
            == "3 added, 0 updated, 0 unchanged, 1 could not be read.\nOpen to managers (group).\n"
        )

        (folder / "d.pdf").unlink()
        status, said, problems = add(write(folder, {"a.md": b"Scooters"}))
        assert (status, said) == (
            0,
            "0 added, 1 updated, 2 unchanged.\nOpen to managers (group).\n",
        )
        assert "d.pdf has left its folder, but is still in use" in problems
        assert "came from the folder rules" in add(write(tmp_path / "other", {"a.md": b"Other"}))[2]
        assert "no member or group called nobody" in add(folder, "--for", "nobody")[2]
        add(folder, "--prune")
        cluster.run("documents", "remove", "rules", "c.txt")
        assert cluster.run("documents", "list", "rules").stdout.splitlines() == [
            "a.md\tmanagers (group)\tversion 2\tready",
            "it/b.docx\tmanagers (group)\tversion 1\tready",
        ]
        cluster.run("backup", backup := tmp_path / "backup.zip")

    restored = Cluster(tmp_path / "restored", "--workers", 1, AGENTSTATE_EMBEDDINGS="none")
    restored.run("restore", backup)
    with restored:
        manager, user = restored.api("demo-manager"), restored.api("demo-user")
        found = (
            p.read("documents/search/", collection="rules", q="cable") for p in (manager, user)
        )
        assert [len(answer["results"]) for answer in found] == [1, 0]
        first = manager.all("documents/", collection="rules")[0]
        assert manager.get(f"documents/{first['id']}/file/").content == b"Scooters"


def test_indexing_goes_on_after_every_process_is_killed(tmp_path, demo_data):
    text = "".join(f"# Rule {n}\n\nRule number {n} is short.\n\n" for n in range(400))
    fast = {"AGENTSTATE_MULTILINGUAL_EMBEDDINGS": "none"}
    with Cluster(tmp_path, "--workers", 1, copy_of=demo_data, **fast) as cluster:
        admin = cluster.api("demo-admin")
        admin.post("documents/", data={"collection": "rules"}, files={"file": ("a.md", text)})
        eventually(lambda: admin.read("collections/rules/progress/")["embedded"], 120)
        (child,) = cluster.processes("embedding_child")
        assert (child.nice(), os.getsid(child.pid)) == (19, os.getsid(child.ppid()))
        cluster.kill_everything()
        cluster.start()
        assert admin.read("collections/rules/progress/")["indexing"] == 1
        eventually(lambda: not admin.read("collections/rules/progress/")["indexing"], 120)
        found = admin.read("documents/search/", collection="rules", q="rule 399")
        assert (found["results"][0]["heading"], found["by_meaning"]) == ("Rule 399", True)
        assert admin.read("collections/rules/progress/")["embedded"] == 400
        assert "Traceback" not in cluster.output
