"""A stand-in for Slack: its Web API as slack-sdk calls it, and what its users send, signed."""

import json
import re
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from slack_sdk.models.blocks import Block
from slack_sdk.models.views import View
from slack_sdk.signature import SignatureVerifier

TOKEN = "xoxb-1-stand-in"


class Slack(ThreadingHTTPServer):
    """`post(body, headers)` sends a request to the product, and gives the response."""

    def __init__(self, post=None):
        super().__init__(("127.0.0.1", 0), WebApi)
        self.url, self.post = f"http://127.0.0.1:{self.server_port}/api/", post
        self.team_id, self.secret = f"T{uuid.uuid4().hex[:10].upper()}", uuid.uuid4().hex
        self.messages, self.views, self.errors = [], {}, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    # The Web API

    def auth_test(self):
        return {"team": "Acme", "team_id": self.team_id}

    def chat_postMessage(self, channel, text, blocks=(), **options):
        if channel == "CUNINVITED":
            return {"ok": False, "error": "not_in_channel"}
        place = {"channel": re.sub("^U", "D", channel), "ts": f"{len(self.messages)}.000100"}
        self.messages.append(place | {"to": channel, "text": text, "blocks": _checked(blocks)})
        return place

    def chat_update(self, channel, ts, text, blocks):
        for message in self.messages:
            if (message["channel"], message["ts"]) == (channel, ts):
                message.update(text=text, blocks=_checked(blocks))
                return {}
        return {"ok": False, "error": "message_not_found"}

    def views_open(self, trigger_id, view):
        View(**view).validate_json()
        _checked(view["blocks"])
        self.views[trigger_id] = view
        return {}

    # What users do

    def sent_to(self, destination):
        return [m for m in self.messages if m["to"] == destination and m["blocks"]]

    def send(self, form, *, secret=None, age=0):
        body, timestamp = urlencode(form), str(int(time.time()) - age)
        signer = SignatureVerifier(secret or self.secret)
        signature = signer.generate_signature(timestamp=timestamp, body=body)
        return self.post(
            body, {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signature}
        )

    def command(self, user, text):
        form = {"team_id": self.team_id, "user_id": user, "user_name": user.lower(), "text": text}
        return self.send(form | {"command": "/agentstate"}).json()["text"]

    def interact(self, user, payload, **options):
        whole = payload | {"team": {"id": self.team_id}, "user": {"id": user}}
        return self.send({"payload": json.dumps(whole)}, **options)

    def click(self, user, button):
        """Gives the dialogue that opens."""
        payload = {"type": "block_actions", "trigger_id": uuid.uuid4().hex, "actions": [button]}
        assert self.interact(user, payload).status_code == 200
        return self.views[payload["trigger_id"]]

    def submit(self, user, view, reason=None, **options):
        state = {"values": {"reason": {"reason": {"type": "plain_text_input", "value": reason}}}}
        payload = {"type": "view_submission", "view": view | {"state": state}}
        return self.interact(user, payload, **options)


class WebApi(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = 200, {"ok": False, "error": "invalid_auth"}
        if self.server.errors:
            status, answer["error"] = self.server.errors.pop(0)
        elif self.headers["Authorization"] == f"Bearer {TOKEN}":
            method = getattr(self.server, self.path.removeprefix("/api/").replace(".", "_"))
            answer = {"ok": True} | method(**json.loads(body or "{}"))
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "600")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *args):
        pass


def _checked(blocks):
    for block in Block.parse_all(list(blocks)):
        block.validate_json()
    return blocks


def buttons(message):
    last = message["blocks"][-1]
    return {b["action_id"]: b for b in last["elements"]} if last["type"] == "actions" else {}


def words(shown):
    return json.dumps(shown["blocks"], ensure_ascii=False)


def code_in(page):
    return re.search(r"/agentstate (\w+)", page)[1]


@contextmanager
def connected(admin):
    """A stand-in that is connected to the admin's organisation, in this process."""
    from django.test import Client, override_settings

    def post(body, headers):
        return Client().post("/slack/", body, "application/x-www-form-urlencoded", headers=headers)

    with Slack(post) as slack, override_settings(AGENTSTATE_SLACK_URL=slack.url):
        admin.submit("/settings/slack/", bot_token=TOKEN, signing_secret=slack.secret)
        yield slack


def user_for(slack, person):
    user = f"U{person.member.pk:08}"
    assert "You are connected" in slack.command(user, code_in(person.submit("/account/slack/")))
    return user
