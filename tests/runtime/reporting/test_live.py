"""A command ends, and its last notice goes out, whatever its daemon threads are doing."""

import subprocess
import sys
import uuid

from agentstate.core import valkey
from agentstate.runtime.reporting import live
from tests.support.cluster import eventually


def run(script):
    setup = (
        "import django; django.setup()\n"
        "from agentstate.core import valkey; from agentstate.runtime.reporting import live\n"
    )
    subprocess.run([sys.executable, "-c", setup + script], check=True, timeout=60)


def test_it_ends_while_a_daemon_thread_is_connecting_to_valkey(installed):
    run("""
import threading
pool = valkey.client().connection_pool
(connecting := threading.Thread(target=pool._lock.acquire, daemon=True)).start()
connecting.join()
""")


def test_its_last_notice_is_sent(installed):
    with valkey.client().pubsub(ignore_subscribe_messages=True) as listening:
        listening.subscribe(f"agentstate:live:{(topic := uuid.uuid4())}")
        run(f"live.INTERVAL = 600; live.notify(0); valkey.client().ping(); live.notify('{topic}')")
        assert eventually(listening.get_message, 5)["data"] == live.CHANGED
