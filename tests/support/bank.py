"""The outside world: a file of payments, which outlives any process and any database."""

import json
import os
import signal
import time
from pathlib import Path


class Bank:
    def __init__(self, folder=None):
        self.folder = Path(folder or os.environ["BANK"])

    def pay(self, order, amount, key):
        with (self.folder / "payments").open("a") as file:
            file.write(json.dumps([order, str(amount), key]) + "\n")

    @property
    def entries(self):
        file = self.folder / "payments"
        *whole, _being_written = file.read_text().split("\n") if file.exists() else [""]
        return [json.loads(line) for line in whole]

    @property
    def payments(self):
        return [(order, amount) for order, amount, _ in self.entries]

    def arm(self, order, fault):
        """The next call for this order meets the fault, once."""
        (self.folder / f"fault-{order}").write_text(fault)

    def trip(self, order):
        file = self.folder / f"fault-{order}"
        if not (order.isascii() and order.isalnum() and file.exists()):
            return
        fault = file.read_text()
        file.unlink()
        if fault == "timeout":
            raise TimeoutError("The bank did not answer.")
        (self.folder / "victim").write_text(str(os.getpid()))
        os.kill(os.getpid(), {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}[fault])
        time.sleep(0.5)  # Another thread may take the signal, and this one must not run ahead.
