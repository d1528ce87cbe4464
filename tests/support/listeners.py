"""What notifications go to: a webhook's receiver, and a mail server."""

import email.policy
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network

from aiosmtpd.controller import Controller
from django.test import override_settings

from agentstate.accounts import members
from agentstate.server.embedded.service import free_port
from tests.support import jobs


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Hook)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.statuses, self.awake = [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.path == "/stalls":
            self.server.awake.wait(30)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append((self.path, body, dict(self.headers)))
        self.send_response(status := self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("Location", "/elsewhere")
        if status == 429:
            self.send_header("Retry-After", "600")
        self.end_headers()

    def do_CONNECT(self):
        self.server.received.append((self.path, b"", dict(self.headers)))
        self.send_error(502)

    def log_message(self, *args):
        pass


@contextmanager
def receiver():
    allowed = override_settings(AGENTSTATE_WEBHOOK_NETWORKS=[ip_network("127.0.0.1/32")])
    with Receiver() as server, allowed:
        yield server
        server.awake.set()
        server.shutdown()


@contextmanager
def mail_server():
    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            controller.mail.append(
                email.message_from_bytes(envelope.content, policy=email.policy.default)
            )
            return "250 OK"

    controller = Controller(Mailbox(), hostname="127.0.0.1", port=free_port())
    controller.mail = []
    smtp = "django.core.mail.backends.smtp.EmailBackend"
    with override_settings(EMAIL_BACKEND=smtp, EMAIL_HOST="127.0.0.1", EMAIL_PORT=controller.port):
        yield controller
    controller.stop()


def deliver():
    jobs.run_due("notification")


def with_email(team, person, admin):
    with team.scope():
        member, address = person.member, f"{person.name}@example.com"
        members.change_member(member, by=admin.member, role=member.role, email=address, groups=[])
    return address
