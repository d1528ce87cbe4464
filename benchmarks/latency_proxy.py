"""A TCP proxy that adds a millisecond to each answer, in a process of its own."""

import multiprocessing
import socket
import threading
import time
from contextlib import contextmanager, suppress

DELAY = 0.001  # Seconds.


@contextmanager
def in_front_of(port):
    """Yields the proxy's port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=[listener, port])
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()


def _serve(listener, port):
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, target, delay in [(client, server, 0), (server, client, DELAY)]:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_forward, args=[source, target, delay], daemon=True).start()


def _forward(source, target, delay):
    with suppress(OSError):
        while data := source.recv(2**20):
            if delay:
                time.sleep(delay)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
