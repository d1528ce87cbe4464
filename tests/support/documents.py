"""Adding documents and searching them, as an admin's program would."""

from urllib.parse import urlencode

from django.core.files.uploadedfile import SimpleUploadedFile

from agentstate import Agent, Call, Documents
from agentstate.accounts import scope
from agentstate.core import clock
from agentstate.jobs.models import Job
from tests.support import jobs
from tests.support.agents import follow_script, refund
from tests.support.people import _api


def add(admin, name, content, *, collection="policies", holders=()):
    file = SimpleUploadedFile("upload", content.encode() if isinstance(content, str) else content)
    form = {"file": file, "name": name, "collection": collection, "holders": [*holders]}
    response = _api.post("/api/v1/documents/", form, headers=admin._authorisation)
    assert response.status_code in {200, 202}, response.content
    return response.json()


def index():
    while True:
        jobs.run_due("indexing")
        with scope.everywhere():
            if not Job.objects.filter(kind="indexing", due_at__lte=clock.Now()).exists():
                return


def found(person, query, collection="policies"):
    wanted = urlencode({"collection": collection, "q": query})
    return person.get(f"documents/search/?{wanted}")["results"]


def names_found(person, query):
    return [hit["document"] for hit in found(person, query)]


LEAVE = (
    "# Leave\n\n## Annual\n\nEveryone has 28 days of annual leave.\n\n## Sick\n\nCall in by ten."
)
SALARIES = "# Salaries\n\nA senior's salary is paid from the account ZEBRA-7741."
SECRETS = ["ZEBRA", "pay-bands"]


def quote(turn):
    """Makes the calls that the message lists, or else searches for it and quotes what it finds."""
    last = turn.last
    if last.role == "user":
        is_script = isinstance(last.data, list)
        return (
            follow_script(turn) if is_script else Call("search_policies", {"query": last.content})
        )
    if not last.from_documents:
        return f"Then: {last.content}"
    quoted = [f"{passage['text']} [{passage['number']}]" for passage in last.data["passages"]]
    return " ".join(quoted) or "Nothing."


class Office:
    """The collection `policies`, with a document for all and one for the group hr."""

    def __init__(self, team, admin, load):
        self.admin, self.insider, self.outsider = admin, team.add("user"), team.add("user")
        self.hr = team.group("hr", self.insider)
        self.leave = add(admin, "leave.md", LEAVE)
        self.salaries = add(admin, "pay-bands.md", SALARIES, holders=["hr"])
        index()
        self.agent = Agent("desk", step=quote, tools=[Documents("policies"), refund])
        load(self.agent)

    def ask(self, person, question, **more):
        (chat := person.chat("desk", **more)).say(question)
        return chat

    def revoke(self):
        with self.admin.team.scope():
            self.hr.user_set.clear()


def leaks(shown):
    return [secret for secret in SECRETS if secret.lower() in str(shown).lower()]
