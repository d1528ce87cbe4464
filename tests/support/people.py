"""Members of a fresh organisation, with the product in this process and its real database."""

import json
import re
import uuid
from copy import copy
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode, urlsplit

from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.utils.functional import cached_property
from standardwebhooks import Webhook

from agentstate.accounts import groups, keys, members, scope
from agentstate.approvals import queues
from agentstate.core import database
from agentstate.jobs import running
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine import loop, undo_starts
from tests.support import jobs

_api = Client()
_api.handler.load_middleware()  # Slow, so the browsers share it.

_DUE_RUNS = "SELECT id FROM runtime_run WHERE due_at <= agentstate_now() ORDER BY due_at"
_DUE_UNDO_JOB = """
SELECT id FROM jobs_job WHERE kind = 'undo' AND due_at <= agentstate_now()
ORDER BY is_held DESC, due_at LIMIT 1
"""


class Team:
    def __init__(self):
        self.organisation = members.ensure_organisation(f"org-{uuid.uuid4().hex[:12]}")

    def add(self, role, password=None, manager=None):
        name = f"{role}-{uuid.uuid4().hex[:8]}"
        member = members.add_member(
            self.organisation,
            name,
            role=role,
            password=password,
            manager=manager and manager.member,
        )
        return Person(self, member)

    @cached_property
    def service(self):
        """An admin with a service key."""
        admin = self.add("admin")
        with self.scope():
            admin.key = keys.create_key(admin.member, label="product", by=None, is_service=True)
        return admin

    def customer(self, external_id="user_42", **terms):
        """Their token names every agent that is loaded, unless `agents` says otherwise."""
        terms.setdefault("agents", [*registry.agents()])
        made = self.service.post("tokens/", external_id=external_id, **terms)
        with self.scope():
            person = Person(self, self.organisation.members.get(username=made["user"]))
        person.key = made["token"]
        return person

    def reviewer_of(self, queue, level=1):
        person = self.add("reviewer")
        self.grant(person.member, queue, level)
        return person

    def group(self, title, *people):
        admin = self.add("admin").member
        with self.scope():
            group = groups.add(title, by=admin)
            group.user_set.add(*(person.member for person in people))
        return group

    def grant(self, holder, queue, level):
        with self.scope():
            found = queues.ensure_queue(self.organisation.pk, queue)
            queues.grant(found, holder, level=level, by=None)

    def scope(self):
        return scope.of_organisation(self.organisation.pk)

    def due_runs(self):
        with scope.of_organisation(self.organisation.pk, atomic=False):
            return [run_id for (run_id,) in database.fetch_all(_DUE_RUNS)]

    def drop_snippets(self):
        """Otherwise the next test that calls `vectors.fill` would embed this one's too."""
        with self.scope():
            database.execute("DELETE FROM memory_snippet")

    def work(self):
        """Do what the scheduler and the workers would, until no run is due."""
        while (due := self.due_runs()) or self.start_undos():
            for run_id in due:
                loop.advance(run_id)

    def start_undos(self):
        """Do one of the organisation's jobs that start undos. Says whether one was due."""
        with scope.of_organisation(self.organisation.pk, atomic=False):
            due = database.fetch_all(_DUE_UNDO_JOB)
        return bool(due and running.run(due[0][0], undo_starts.run_job))


class Person:
    def __init__(self, team, member):
        self.team, self.member, self.name = team, member, member.username

    @cached_property
    def key(self):
        with scope.of_member(self.member):
            return keys.create_key(self.member, label="test", by=None)

    @cached_property
    def browser(self):
        client = Client()
        client.handler = copy(_api.handler)
        with scope.everywhere():
            client.force_login(self.member)
        return client

    def request(self, method, path, body=None, headers=None):
        return _api.generic(
            method,
            path if path.startswith(("/", "http")) else f"/api/v1/{path}",
            body if isinstance(body, bytes) else "" if body is None else json.dumps(body),
            content_type="application/json",
            headers=self._authorisation | (headers or {}),
        )

    def get(self, path):
        return _ok(self.request("GET", path))

    def post(self, path, **body):
        return _ok(self.request("POST", path, body))

    def patch(self, path, **body):
        return _ok(self.request("PATCH", path, body))

    def put(self, path, **body):
        return _ok(self.request("PUT", path, body))

    def recall(self, query, **more):
        return self.get(f"memories/search/?{urlencode({'q': query, **more})}")

    def upload(self, path, name, content):
        form, headers = {"file": SimpleUploadedFile(name, content)}, self._authorisation
        return _ok(_api.post(f"/api/v1/{path}", form, headers=headers))

    def download(self, path):
        response = self.request("GET", path)
        assert response.status_code == 200
        return b"".join(response)

    @property
    def _authorisation(self):
        return {"Authorization": f"Bearer {self.key}"}

    def all(self, path):
        page = self.get(path)
        return page["results"] + (self.all(page["next"]) if page["next"] else [])

    def page(self, path):
        response = self.browser.get(path, follow=True)
        assert response.status_code == 200, response.content
        return re.sub(r"\s*\n\s*", " ", response.text)  # Whatever the template's line breaks.

    def submit(self, path, **fields):
        """Post a form, and give the page that comes of it."""
        return self.browser.post(path, fields, follow=True, headers={"Referer": path}).text

    def give_reason(self, conversation_id):
        self.submit(f"/chats/{conversation_id}/reason/", reason="For a test")

    def confirm(self, path, **fields):
        """Post a form that asks first, and go ahead. Gives what it said would end."""
        asked = self.browser.post(path, fields).text
        (losses,) = re.findall(r'name="confirmed" value="(.*?)"', asked)
        assert self.browser.post(path, fields | {"confirmed": losses}).status_code == 302
        return losses

    def chat(self, agent="scripted", **more):
        return Chat(self, self.post("conversations/", agent=agent, **more)["id"])

    def chats(self):
        return [Chat(self, conversation["id"]) for conversation in self.all("conversations/")]

    def pending(self):
        return self.all("approvals/?status=pending")

    def decide(self, request, decision="approve", **more):
        body = {"decision": decision, **more}
        return self.request("POST", f"approvals/{request['id']}/decision/", body)

    def name_deputy(self, deputy, days=7, **more):
        ends_at = datetime.now(UTC) + timedelta(days=days)
        return self.post("deputies/", deputy=deputy.name, ends_at=ends_at.isoformat(), **more)

    def inbox(self, query=""):
        return re.findall(r'id="request-([0-9a-f-]{36})', self.page(f"/approvals/{query}"))

    def file(self, tool="wire", **more):
        return self.post("approvals/", **{"tool": tool, "arguments": {"amount": 5}} | more)


class Chat:
    def __init__(self, person, conversation_id):
        self.person, self.id = person, conversation_id
        self.path = f"conversations/{conversation_id}/"

    def send(self, content, **more):
        """A list is sent as JSON, which the scripted agent takes for the calls to make."""
        text = content if isinstance(content, str) else json.dumps(content)
        return self.person.post(f"{self.path}messages/", content=text, **more)["run"]

    def say(self, content, **more):
        run = self.send(content, **more)
        self.person.team.work()
        return self.run(run)

    def run(self, run):
        return self.person.get(f"runs/{run['id']}/")

    def upload(self, name, content):
        return self.person.upload(f"{self.path}artifacts/", name, content)

    def download(self, path):
        return self.person.download(f"{self.path}{path}")

    def seen_by(self, person):
        return Chat(person, self.id)

    def share(self, person, right):
        self.person.post(f"{self.path}shares/", holder=person.name, right=right)

    def at(self, message, action, **body):
        """Resend, regenerate or resume at a message, and let the agent work."""
        self.person.post(f"{self.path}checkpoints/{message['checkpoint']}/{action}/", **body)
        self.person.team.work()

    def messages(self, branch=None):
        return self.person.all(f"{self.path}messages/" + (f"?branch={branch}" if branch else ""))

    def contents(self, branch=None):
        return [message["content"] for message in self.messages(branch)]

    def results(self):
        return [(m["outcome"], m["content"]) for m in self.messages() if m["role"] == "tool"]

    def branches(self):
        return self.person.all(f"{self.path}branches/")

    def calls(self):
        return self.person.all(f"calls/?conversation={self.id}")

    def fork(self, message):
        return self.person.post(f"{self.path}branches/", checkpoint=message["checkpoint"])

    def page(self):
        return self.person.page(f"/chats/{self.id}/")


def take_in(person, content):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    job = person.upload("imports/", "export", content)
    while person.get(path := f"imports/{job['id']}/")["status"] == "queued":
        jobs.run_due("import")
    return person.get(path)


def signed(hook, payload, message_id=None, age=0):
    """The body and headers of a delivery to an inbound hook."""
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    message_id, at = message_id or uuid.uuid4().hex, datetime.now(UTC) - timedelta(seconds=age)
    return body, {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": Webhook(hook["secret"]).sign(message_id, at, body),
    }


def deliver(hook, payload, headers=None, **options):
    body, signature = signed(hook, payload, **options)
    headers = signature | (headers or {})
    return _api.post(urlsplit(hook["url"]).path, body, "application/json", headers=headers)


def counts(job):
    return [job[name] for name in ("added", "updated", "unchanged", "broken")]


def _ok(response):
    assert response.status_code < 300, response.content
    return response.json() if response.content else None
