from itertools import islice
from typing import Any

from django.db import migrations

from agentstate.accounts import scope
from agentstate.approvals import actions


def add_digests(apps: Any, editor: Any) -> None:
    """To those that a new request can be a duplicate of."""
    requests = apps.get_model("approvals", "ApprovalRequest").objects
    with scope.everywhere():
        live = requests.filter(status__in=["pending", "approved", "executed"])
        rows = live.only("tool", "arguments").iterator()
        while batch := [*islice(rows, 1000)]:
            for request in batch:
                request.digest = actions.digest(request.tool, request.arguments)
            requests.bulk_update(batch, ["digest"])


class Migration(migrations.Migration):
    dependencies = [("approvals", "0005_duplicates_and_rule_queues")]

    operations = [migrations.RunPython(add_digests, migrations.RunPython.noop)]
