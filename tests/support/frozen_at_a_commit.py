"""The demo's helpdesk, in processes that freeze at a chosen commit, for a test to kill them all."""

import os
import signal
import time
from pathlib import Path

from agentstate.demo.helpdesk import helpdesk  # noqa: F401
from agentstate.runtime.engine import leases
from agentstate.server.embedded.folder import DataFolder


def _count_down(**kwargs):
    """The file `left` says how many moments to let pass: one before each commit, and one after."""
    left = Path(os.environ["BANK"], "left")
    with DataFolder(left.parent).locked("left"):  # A run begins while the job that started it ends.
        if not left.exists():
            return
        if count := int(left.read_text()):
            left.write_text(str(count - 1))
            return
        left.rename(left.with_name("frozen"))
    os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(60)  # Another thread may take the signal, and this one must not run ahead.


leases.committing.connect(_count_down)
