"""`agentstate import` of a 500 MB ChatGPT export, against one a tenth of the size."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from benchmarks.harness import recordings, report
from tests.support.cluster import Cluster


def as_chatgpt(recording):
    """With the ids and metadata that make up most of a real export."""
    ids = [None, *(str(uuid.uuid4()) for _ in recording["messages"]), None]
    mapping = {}
    for number, said in enumerate(recording["messages"], start=1):
        function = said["tool_calls"][0]["function"] if said.get("tool_calls") else {}
        message = {
            "id": ids[number],
            "author": {"role": said["role"], "name": said.get("name"), "metadata": {}},
            "create_time": 1.7e9 + number,
            "update_time": None,
            "content": {
                "content_type": "text",
                "parts": [function.get("arguments", said["content"])],
            },
            "status": "finished_successfully",
            "weight": 1.0,
            "metadata": {"model_slug": "gpt-4o", "parent_id": ids[number - 1], "citations": []},
            "recipient": function.get("name", "all"),
        }
        links = {"parent": ids[number - 1], "children": list(filter(None, [ids[number + 1]]))}
        mapping[ids[number]] = {"id": ids[number], "message": message, **links}
    return {"id": str(uuid.uuid4()), "title": recording["id"], "mapping": mapping}


def write_export(path, size):
    with path.open("w") as file:
        count, endless = 0, itertools.cycle(recordings())
        while file.tell() < size:
            file.write(("," if count else "[") + json.dumps(as_chatgpt(next(endless))))
            count += 1
        file.write("]")
    return count


def measure(folder, megabytes):
    """Seconds a megabyte, and the importing process's peak memory."""
    cluster, path = Cluster(Path(folder, str(megabytes))), Path(folder, "conversations.json")
    count = write_export(path, megabytes * 10**6)
    cluster.run("user", "add", "someone")
    command = [sys.executable, "-m", "agentstate", "import", path, "--user", "someone"]
    start, peak = time.monotonic(), 0
    with psutil.Popen(
        command, env=cluster.environment, stdout=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")
            peak = int(status[1].split()[0]) / 1024 if status[1:] else peak
            time.sleep(0.2)
        assert process.stdout.read() == f"{count:,} conversations added.\n"
    return (time.monotonic() - start) / megabytes, peak


def main():
    with tempfile.TemporaryDirectory() as folder:
        (small, _), (large, peak) = measure(folder, 50), measure(folder, 500)
    report("500 MB, time", large * 500, "s")
    report("500 MB, peak memory", peak, "MiB", at_most=300)
    report("time a megabyte, against 50 MB", large / small, "x", at_most=1.25)


if __name__ == "__main__":
    main()
