"""Stands between a cluster and its PostgreSQL. It notes each round trip, and can play a database
that scales to zero."""

import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agentstate.server.embedded.folder import DataFolder
from agentstate.server.embedded.postgres import Postgres
from tests.support.cluster import Cluster


@dataclass
class RoundTrip:
    at: float
    connection: int
    statements: list


class DatabaseProxy(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 512

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.database_port, self.open = port, set()
        self.round_trips, self.connected_at = [], []
        self.is_asleep, self.waking_takes, self._waking = False, 0, threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def between(self, first, last, *, but_for):
        """The round trips in that time, other than those of the process `but_for`."""
        ports = {connection.laddr.port for connection in but_for.net_connections()}
        others = (trip for trip in self.round_trips if trip.connection not in ports)
        return [trip for trip in others if first <= trip.at <= last]

    @property
    def last_heard(self):
        return max([trip.at for trip in self.round_trips[-1:]] + self.connected_at[-1:])

    def sleep(self, *, waking_takes=0.5):
        """Drop every connection. The next one wakes the database, which takes a while."""
        self.is_asleep, self.waking_takes = True, waking_takes
        for client in list(self.open):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def wake(self):
        with self._waking:
            if self.is_asleep:
                time.sleep(self.waking_takes)
                self.is_asleep = False


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connected_at.append(time.perf_counter())
        self.server.wake()
        self.server.open.add(self.request)
        address = ("127.0.0.1", self.server.database_port)
        with suppress(OSError, struct.error), socket.create_connection(address) as database:
            database.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=[database], daemon=True).start()
            try:
                self._ask(database)
            finally:
                self.server.open.discard(self.request)
                database.shutdown(socket.SHUT_RDWR)

    def _ask(self, database):
        database.sendall(self._sized())  # The first message has no type.
        texts, statements = {}, []
        while kind := self.rfile.read(1):
            message = self._sized()
            words = message[4:].split(b"\0", 2)
            if kind == b"P":
                texts[words[0]] = words[1]
            elif kind in b"BQ":
                statements.append(texts[words[1]] if kind == b"B" else words[0])
            if kind in b"SQ":  # After these, the client waits for the answer.
                said = [" ".join(text.decode(errors="replace").split()) for text in statements]
                trip = RoundTrip(time.perf_counter(), self.client_address[1], said)
                self.server.round_trips.append(trip)
                statements = []
            database.sendall(kind + message)

    def _answer(self, database):
        with suppress(OSError):
            while answer := database.recv(2**16):
                self.request.sendall(answer)
            self.request.shutdown(socket.SHUT_RDWR)

    def _sized(self):
        size = self.rfile.read(4)
        return size + self.rfile.read(struct.unpack(">i", size)[0] - 4)


@contextmanager
def behind_a_proxy(folder, *options, **environment):
    """A running cluster, and the proxy through which it reaches its database."""
    postgres = Postgres(DataFolder(Path(folder, "data")))
    with postgres.in_use(), DatabaseProxy(postgres.port) as proxy:
        url = postgres.url.replace(f":{postgres.port}/", f":{proxy.server_address[1]}/")
        url += "?sslmode=disable&gssencmode=disable"
        with Cluster(folder, *options, DATABASE_URL=url, **environment) as cluster:
            yield cluster, proxy
