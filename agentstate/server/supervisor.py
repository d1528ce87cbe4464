"""Keeps the processes of `agentstate up` running, and stops them together."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import urllib3

from agentstate.core.refusals import StartupError
from agentstate.server.embedded.folder import DataFolder, try_lock
from agentstate.server.embedded.service import HOST, Service

GRACE = 10  # Seconds for a child to finish its step before it is killed.


@dataclass
class Child:
    arguments: list[str]
    files: list[int]
    process: subprocess.Popen | None = None
    started: float = 0

    def keep_running(self) -> None:
        if self.process:
            # The pause keeps a child that dies at once from spinning.
            if self.process.poll() is None or time.monotonic() < self.started + 1:
                return
            _say(f"The {self.arguments[1]} process ended ({self.process.returncode}); restarting.")
        self.started = time.monotonic()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "agentstate.server.processes", *self.arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=self.files,
            process_group=0,  # Ctrl-C reaches the supervisor alone, which stops things in order.
        )


@contextmanager
def sole_supervisor(folder: DataFolder) -> Iterator[int]:
    """Lock the data folder. Children inherit the lock, so it is free only once all have gone."""
    with folder.open_lock("up") as lock:
        deadline = time.monotonic() + 3
        while not try_lock(lock):
            if time.monotonic() > deadline:
                raise StartupError(f"agentstate is already running on the data in {folder.path}.")
            time.sleep(0.05)
        yield lock.fileno()


def listen(port: int, host: str = HOST) -> socket.socket:
    """The supervisor owns the socket, so requests wait in it while the web process restarts."""
    try:
        return socket.create_server((host, port), backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise StartupError(
            f"Cannot listen on port {port} ({cause}); choose another with --port."
        ) from error


def interrupt_on_termination() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)


def supervise(
    *,
    listener: socket.socket,
    lock: int,
    workers: int,
    services: Sequence[Service],
    on_ready: Callable[[], None],
) -> None:
    lifeline, _held_until_we_die = os.pipe()
    files = [lifeline, lock]
    children = [
        Child([str(lifeline), "web", str(listener.fileno())], [*files, listener.fileno()]),
        Child([str(lifeline), "scheduler"], files),
        *(Child([str(lifeline), "worker"], files) for _ in range(workers)),
    ]
    ready = False
    try:
        while True:
            for service in services:
                _keep_running(service)
            for child in children:
                child.keep_running()
            if not ready and (ready := _serves(listener.getsockname()[1])):
                on_ready()
            time.sleep(0.2)
    finally:
        _stop([child.process for child in children if child.process])


def _keep_running(service: Service) -> None:
    if not service.is_alive():
        _say(f"The embedded {service.name} ended; restarting.")
        try:
            service.restart()
        except StartupError as error:
            _say(str(error))
            time.sleep(1)


def _serves(port: int) -> bool:
    with suppress(urllib3.exceptions.HTTPError):
        url = f"http://{HOST}:{port}/readyz"
        return urllib3.request("GET", url, timeout=3, retries=False).status == 200
    return False


def _stop(processes: list[subprocess.Popen]) -> None:
    _say("Stopping...")
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + GRACE
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):  # A second Ctrl-C: stop waiting.
        for process in processes:
            process.wait(max(0, deadline - time.monotonic()))
    for process in processes:
        process.kill()
        process.wait()


def _say(sentence: str) -> None:
    with suppress(OSError):  # The terminal may have gone.
        print(sentence, file=sys.stderr, flush=True)
