"""One request, or one full disk, does not take the server from everyone."""

import asyncio
import errno
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from django.core.files.storage import default_storage
from django.test import Client
from PIL import Image

from agentstate.runtime.engine import leases
from agentstate.server import asgi, monitoring
from agentstate.server.embedded.service import free_port
from tests.support.cluster import Cluster

MIB = 2**20
DECODING = """
import sys, psutil
from concurrent.futures import ThreadPoolExecutor
from agentstate.conversations.extraction import images as pictures
content = open(sys.argv[1], "rb").read()
with ThreadPoolExecutor(8) as threads:
    assert all(one.pixels for one in threads.map(pictures.read, [content] * 4))
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(int(peak.split()[1]) // 1024, psutil.Process().memory_info().rss // 2**20)
"""


def upload(path, headers):
    """Send 8 MiB, and give the status of the answer."""
    given, answered = [], []

    async def receive():
        if len(given) == 8:
            await asyncio.Event().wait()
        given.append(1)
        return {"type": "http.request", "body": bytes(MIB), "more_body": len(given) < 8}

    async def send(message):
        answered.append(message.get("status"))

    named = {"host": "testserver", "content-type": "multipart/form-data; boundary=x"} | headers
    encoded = [(name.encode(), value.encode()) for name, value in named.items()]
    request = {"type": "http", "method": "POST", "path": path, "headers": encoded}
    asyncio.run(asgi.application(request, receive, send))
    return answered[0]


@pytest.mark.parametrize("path", ["/api/v1/imports/", "/imports/", "/any/imports/"])
def test_a_strangers_upload_never_reaches_the_disk(user, team, monkeypatch, path):
    spooled = []
    monkeypatch.setattr("tempfile.SpooledTemporaryFile.rollover", lambda file: spooled.append(1))
    for key in ("as_wrong", *[team.customer().key] * (path != "/any/imports/")):
        assert (upload(path, {"authorization": f"Bearer {key}"}) in {401, 403, 404}, spooled) == (
            True,
            [],
        )
    for known in (
        {"authorization": f"Bearer {user.key}"},
        {"cookie": user.browser.cookies.output(attrs=[], header="", sep=";")},
    ):
        spooled.clear()
        upload(path, known)
        assert spooled


def test_a_full_disk_is_named_and_the_server_is_not_ready(chat, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(default_storage, "save", full)
    with pytest.raises(AssertionError, match="disk is full"):
        chat.upload("a.txt", b"a")
    usage = shutil.disk_usage("/")._replace(free=0)
    assert Client().get("/readyz").status_code == 200
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    assert (Client().get("/readyz").status_code, Client().get("/healthz").status_code) == (503, 200)


@pytest.mark.slow
def test_no_process_maps_a_file_of_metrics_on_the_data_disk(tmp_path, demo_data):
    """On a full disk, a write to such a file is a SIGBUS."""
    with Cluster(
        tmp_path, "--workers", 0, copy_of=demo_data, AGENTSTATE_METRICS_TOKEN="t"
    ) as cluster:
        httpx.get(f"{cluster.url}/sign-in/", trust_env=False)
        counts = httpx.get(
            f"{cluster.url}/metrics", headers={"Authorization": "Bearer t"}, trust_env=False
        )
        (web,) = cluster.processes("agentstate.server.processes", "web")
        mapped = [mapping.path for mapping in web.memory_maps() if mapping.path.endswith(".db")]
    assert "agentstate_request_seconds_count" in counts.text
    assert mapped
    assert [path for path in mapped if str(tmp_path) in path or Path(path).exists()] == []


@pytest.mark.parametrize("token", ["", "scraper"])
def test_a_metrics_port_is_on_loopback_or_needs_the_token(settings, token):
    settings(AGENTSTATE_METRICS_TOKEN=token)
    monitoring.serve(port := free_port(), with_backlog=False)
    (address,) = (
        connection.laddr
        for connection in psutil.Process().net_connections()
        if connection.laddr.port == port
    )
    statuses = [
        httpx.get(f"http://127.0.0.1:{port}/", headers=headers, trust_env=False).status_code
        for headers in ({}, {"Authorization": "Bearer scraper"})
    ]
    assert (address.ip, statuses) == (
        ("0.0.0.0", [401, 200]) if token else ("127.0.0.1", [200, 200])
    )


@pytest.mark.slow
def test_large_images_are_decoded_in_bounded_memory_which_is_given_back(tmp_path):
    Image.new("RGBA", (8900, 8900), (200, 0, 0, 128)).save(tmp_path / "large.png", compress_level=1)
    done = subprocess.run(
        [sys.executable, "-c", DECODING, tmp_path / "large.png"], capture_output=True, text=True
    )
    peak, afterwards = map(int, done.stdout.split())
    assert (peak < 500, afterwards < 200) == (True, True), done.stdout


def test_claims_at_once_start_one_renewer(user, monkeypatch):
    started, together = [], threading.Barrier(4)
    monkeypatch.setattr(leases, "_has_renewer", threading.Lock())
    monkeypatch.setattr(
        leases.background, "repeat", lambda work, every: started.append(time.sleep(0.2))
    )

    def claim(run):
        together.wait()
        with leases.claimed(run["id"]) as lease:
            assert lease

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(claim, [user.chat().send("Hi") for _ in range(4)]))
    assert len(started) == 1
