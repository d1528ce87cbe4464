"""Keeps the processes of `agentstate up` running, and stops them together."""

import atexit
import gc
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.process import BaseProcess
from typing import TypeVar

import urllib3
from django.db import connection
from setproctitle import setproctitle

from agentstate.core import background
from agentstate.core.refusals import StartupError
from agentstate.server import processes
from agentstate.server.embedded.folder import DataFolder, try_lock
from agentstate.server.embedded.service import HOST, Service

T = TypeVar("T")

GRACE = 10  # Seconds for a child to finish its step before it is killed.


_forking = multiprocessing.get_context("fork")


@dataclass
class Child:
    role: str
    work: Callable[[], None]
    process: BaseProcess | None = None
    started: float = 0

    def keep_running(self) -> None:
        if self.process:
            # The pause keeps a child that dies at once from spinning.
            if self.process.is_alive() or time.monotonic() < self.started + 1:
                return
            _say(f"The {self.role} process ended ({self.process.exitcode}); restarting.")
        self.started = time.monotonic()
        self.process = _forking.Process(target=self._live, args=[os.getpid()])
        self.process.start()

    def _live(self, supervisor: int) -> None:
        os.setpgid(0, 0)  # Ctrl-C reaches the supervisor alone, which stops things in order.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        setproctitle(f"{processes.__name__} {self.role}")
        _end_with(supervisor)
        try:
            self.work()
        finally:
            atexit._run_exitfuncs()  # multiprocessing would skip them.


def in_child(work: Callable[[], T]) -> T:
    """Run `work` in a child process, so that threads or state that it creates are not
    forked later."""
    _prepare_to_fork()
    with ProcessPoolExecutor(1, _forking, _end_with, (os.getpid(),)) as child:
        return child.submit(work).result()


def _end_with(supervisor: int) -> None:
    background.repeat(lambda: os.getppid() == supervisor or os._exit(1), every=0.2)


def _prepare_to_fork() -> None:
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
    gc.freeze()  # Or a collection in a child would copy every page.


@contextmanager
def sole_supervisor(folder: DataFolder) -> Iterator[None]:
    """Lock the data folder. Children inherit the lock, so it is free only once all have gone."""
    with folder.open_lock("up") as lock:
        deadline = time.monotonic() + 3
        while not try_lock(lock):
            if time.monotonic() > deadline:
                raise StartupError(f"agentstate is already running on the data in {folder.path}.")
            time.sleep(0.05)
        yield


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
    workers: int,
    services: Sequence[Service],
    on_ready: Callable[[], None],
) -> None:
    """The children are forked, so they start at once and share what has been imported."""
    children = [
        Child("web", partial(processes.web, listener, report_reloads=_say)),
        Child("scheduler", partial(_without, listener, processes.scheduler)),
        *(Child("worker", partial(_without, listener, processes.worker)) for _ in range(workers)),
    ]
    _prepare_to_fork()
    ready = False
    try:
        while True:
            for service in services:
                _keep_running(service)
            for child in children:
                child.keep_running()
            if not ready and (ready := _serves(listener.getsockname()[1])):
                on_ready()
            time.sleep(0.2 if ready else 0.05)
    finally:
        _stop([child.process for child in children if child.process])


def _without(listener: socket.socket, work: Callable[[], None]) -> None:
    listener.close()
    work()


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


def _stop(running: list[BaseProcess]) -> None:
    _say("Stopping...")
    for process in running:
        process.terminate()
    deadline = time.monotonic() + GRACE
    with suppress(KeyboardInterrupt):  # A second Ctrl-C: stop waiting.
        for process in running:
            process.join(max(0, deadline - time.monotonic()))
    for process in running:
        process.kill()
        process.join()


def _say(sentence: str) -> None:
    with suppress(OSError):  # The terminal may have gone.
        print(sentence, file=sys.stderr, flush=True)
