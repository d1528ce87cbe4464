"""The secrets that a run can read. All of them are redacted from its tools' results."""

from contextlib import suppress

from agentstate.accounts import scope, secrets
from agentstate.core.encryption import UnknownKey
from agentstate.core.redaction import Redactor
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.models import Run


@off_loop
def read(run: Run, name: str) -> str:
    value = secrets.value_for(run.sender, name)
    redactor(run).add(value, secrets.label(name))  # It may have been set since the run began.
    return value


def redactor(run: Run) -> Redactor:
    """A redactor for all the run's secrets, even unread ones: a client may have cached one."""
    if run.redactor is None:
        with scope.of_organisation(run.organisation_id):
            load(run)
    assert run.redactor
    return run.redactor


def load(run: Run) -> None:
    """Needs the organisation's scope."""
    found = Redactor()
    for secret in secrets.within_reach(run.sender):
        with suppress(UnknownKey):  # Then no tool can read it either.
            found.add(secrets.value_of(secret), secrets.label(secret.name))
    run.redactor = found
