"""Run by the fixture `demo_data`, in `agentstate shell`."""

import json

from agentstate.accounts import keys, scope
from agentstate.accounts.models import Member
from agentstate.demo.setup import prepare
from agentstate.server.embedded.folder import DataFolder
from tests.support.documents import index

folder = DataFolder.default()
prepare(password_for=lambda name: folder.secret(f"{name}_password")[:20])
index()
with scope.everywhere():
    made = {
        member.username: keys.create_key(member, label="test", by=None)
        for member in Member.objects.all()
    }
folder.remember("postgresql_port", lambda known: "")  # Each copy chooses its own.
folder.write_private("keys.json", json.dumps(made))
