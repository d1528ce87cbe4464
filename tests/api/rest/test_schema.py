"""schemathesis over the whole OpenAPI schema: no 500, and no answer that the schema denies."""

import os

import hypothesis
import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

EXAMPLES = int(os.environ.get("SCHEMA_EXAMPLES", 4))  # For each operation.
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture
def real(team, admin, user, settings):
    """Ids that exist, so that requests get past a 404."""
    settings(ALLOWED_HOSTS=["localhost", "testserver"], AGENTSTATE_EMBEDDINGS="")
    chat = admin.chat()
    file = chat.upload("a.txt", b"text")
    run = chat.say([["echo", {"value": 1}], ["close_account"]])
    chat.fork(chat.messages()[0])
    admin.put("preferences/colour/", value="red")
    return {
        "conversations": chat.id,
        "runs": run["id"],
        "calls": chat.calls()[0]["id"],
        "approvals": user.file()["id"],
        "memories": admin.post("memories/", text="Something")["id"],
        "imports": admin.upload("imports/", "a.json", b"[]")["id"],
        "schedules": admin.post("schedules/", agent="scripted", content="Hi", cron="@yearly")["id"],
        "hooks": admin.post("hooks/", agent="scripted")["id"],
        "name": "counter",
        "username": team.add("user").name,
        "checkpoint": chat.messages()[0]["checkpoint"],
        "key": file["id"],
        "number": 1,
        "other": 2,
    }


@pytest.mark.slow
def test_no_request_gets_a_500_or_an_answer_outside_the_schema(admin, real):
    schema = schemathesis.openapi.from_wsgi("/api/v1/schema/", WSGIHandler())
    operations = [result.ok() for result in schema.get_all_operations()]
    failures = []
    for operation in sorted(operations, key=lambda operation: operation.method.upper() == "DELETE"):
        if operation.path.endswith("runs/{id}/events/"):  # It does not end; see test_client.py.
            continue
        modes = [
            operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
        ]

        @hypothesis.settings(max_examples=EXAMPLES, phases=[hypothesis.Phase.generate])
        @hypothesis.given(hypothesis.strategies.one_of(modes))
        def check(case):
            kind = case.operation.path.split("/")[3]
            known = (
                real | {"id": real.get(kind)} | ({"key": "colour"} if kind == "preferences" else {})
            )
            case.path_parameters = {name: known[name] for name in case.path_parameters or {}}
            case.query = {name: v for name, v in (case.query or {}).items() if name != "wait"}
            case.call_and_validate(headers={"Authorization": f"Bearer {admin.key}"}, checks=CHECKS)

        try:
            check()
        except BaseException as failure:
            failures.append(
                f"{operation.label}: {getattr(failure, 'exceptions', [failure])[0]}"[:600]
            )
    assert len(operations) > 70
    assert not failures, "\n\n".join(failures)
