"""Run your own agent under pytest, on a real database, with a scripted model and with crashes.

Put `pytest_plugins = ["agentstate.testing"]` in conftest.py, and use the fixture `agentstate`.
"""

import copy
import os
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from functools import partial
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any

import pytest
from django.apps import apps
from django.db.models import F

from agentstate import Agent, File, Message
from agentstate.accounts import scope
from agentstate.core import clock
from agentstate.core.refusals import Invalid
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.definitions.agents import as_reply
from agentstate.runtime.transitions import CallStatus
from agentstate.server import startup
from agentstate.server.embedded.folder import DataFolder

__all__ = ["Chat", "Harness", "Result", "agentstate"]

Script = Sequence[Any]  # Text, calls, replies, and values of an `output` type.

_MODEL = "script"


class _Crash(BaseException):
    """Stands for kill -9: nothing catches it, and nothing more is committed."""


@dataclass(frozen=True)
class Result:
    """What a call gives, in the place of its tool. `state` has the keys that it sets."""

    tool: str
    arguments: dict[str, Any]
    content: str
    _: KW_ONLY
    state: dict[str, Any] | None = None
    failed: bool = False


class _Recorded:
    """Stands in for `invocation.run_tool`. Each result is given once."""

    def __init__(self, given: Sequence[Result]) -> None:
        self.left = list(given)
        self.unknown: list[str] = []

    def run_tool(self, tool: Any, call: Any, state: Any, *others: Any) -> Any:
        from agentstate.runtime.calls import results
        from agentstate.runtime.calls.ledger import Outcome

        *_, masks = others
        for expected in (expected for expected in list(self.left) if expected.tool == tool.name):
            with suppress(Invalid):
                if tool.parameters.digest(expected.arguments) == call.digest:
                    self.left.remove(expected)
                    if expected.failed:
                        return Outcome(CallStatus.FAILED, expected.content)
                    after = expected.state and state() | expected.state
                    return results.success(
                        expected.content, after, call.run, masks, tool.result_marks
                    )
        self.unknown.append(f"{tool.name}({call.arguments})")
        return Outcome(CallStatus.FAILED, "The test has no result for this call.")


class Chat:
    """One conversation, in an organisation of its own. Sleeps and pauses are skipped."""

    def __init__(
        self,
        agent: Agent,
        crash_at: int | None = None,
        *,
        script: Script | None = None,
        context: dict[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        results: Sequence[Result] | None = None,
        email: str = "",
        groups: Sequence[str] = (),
    ) -> None:
        from agentstate.accounts import members
        from agentstate.accounts.groups import add as add_group
        from agentstate.accounts.secrets import store
        from agentstate.conversations import library

        self.crashed, self._crash_at, self._commits = False, crash_at, count()
        self._agents = _scripted(agent, script, self._scripted_replies)
        self._recorded = None if results is None else _Recorded(results)
        self._organisation = members.ensure_organisation(name := f"test-{uuid.uuid4().hex}")
        self._user, self._admin = (
            members.add_member(self._organisation, f"{role}-{name}", role=role, password=None)
            for role in ("user", "admin")
        )
        with self._scope():
            members.set_manager(self._user, self._admin, by=None)
            members.set_email(self._user, email, by=self._admin)
            self._user.groups.set([add_group(title, by=self._admin).pk for title in groups])
            for secret, value in (secrets or {}).items():
                store(self._organisation.pk, secret, value, owner=None, by=None)
            self._conversation = library.start(self._user, agent=agent.name, context=context)

    @property
    def status(self) -> str:
        """The status of the latest run."""
        return str(self._latest_run().status)

    @property
    def output(self) -> Any:
        """The latest run's typed result, as JSON data."""
        return self._latest_run().output

    @property
    def question(self) -> str | None:
        """What the agent or a sub-agent asks. `send` answers it."""
        with self._scope():
            asked = self._latest_run().open_question
        return str(asked.arguments["question"]) if asked else None

    @property
    def undos(self) -> list[tuple[str, str]]:
        """(tool, status) for each action whose undo is owed or was asked for, oldest first."""
        with self._scope():
            return [*self._conversation.undos.order_by("acted_at").values_list("tool", "status")]

    @property
    def messages(self) -> list[Message]:
        """The transcript."""
        from agentstate.conversations import history

        with self._scope():
            said = [checkpoint.message for checkpoint in history.path(self._conversation.branch)]
        return [message for message in said if message.is_spoken]

    def send(
        self, content: str, *, files: Sequence[File] = (), context: dict[str, Any] | None = None
    ) -> None:
        """Send a message, and return when its run has ended or needs a person."""
        from agentstate.conversations import artifacts
        from agentstate.runtime.engine import sending

        def upload(file: File) -> str:
            return artifacts.upload(self._conversation, file.name, _opened(file), by=self._user).id

        def send() -> None:
            ids = [upload(file) for file in files]
            sending.send(self._conversation, content, by=self._user, artifacts=ids, context=context)

        self._then_work(send)

    def add_documents(self, collection: str, files: Sequence[File]) -> None:
        """Add documents that every member may read. They are found by their words."""
        from agentstate.documents import collections, indexing

        added = collections.ensure(self._organisation.pk, collection, by=None)
        for file in files:
            collections.add(added, collections.Upload(file.name, _opened(file)), by=None)
        indexing.read_queued(self._organisation.pk)

    def deliver(self, name: str, data: Any = None) -> None:
        """Deliver an outside event."""
        from agentstate.runtime.engine import waiting

        self._then_work(lambda: waiting.deliver(self._conversation, name, data, by=self._user))

    def approve(self) -> None:
        """Approve every pending request, however many reviewers it needs."""
        self._then_work(lambda: self._decide("approved", ""))

    def reject(self, comment: str = "") -> None:
        """Reject every pending request."""
        self._then_work(lambda: self._decide("rejected", comment))

    def settle(self, *, happened: bool, result: str | None = None) -> None:
        """Say, as an admin, what became of the call whose outcome is unknown."""
        from agentstate.runtime.engine import settlement

        def settle() -> None:
            call = settlement.unknown_calls(self._organisation.pk).earliest("started_at")
            settlement.settle(call, happened=happened, result=result, by=self._admin)

        self._then_work(settle)

    def stop(self) -> None:
        """Stop the latest run, as the user."""
        from agentstate.runtime.engine import stopping

        self._then_work(lambda: stopping.stop(self._latest_run(), by=self._user))

    def undo(self, tool: str) -> None:
        """Ask, as the user, to undo their latest call of this tool that succeeded."""
        from agentstate.runtime.control import undos

        def ask() -> None:
            calls = self._conversation.calls.filter(tool=tool, status="succeeded")
            undos.ask(calls.latest("started_at").pk, by=self._user)

        self._then_work(ask)

    def move_clock(self, by: timedelta | None = None) -> None:
        """Let this much time pass for the chat's expiries, or else just enough for the next."""
        from agentstate.runtime.control import undos
        from agentstate.runtime.engine import undo_queue

        def move() -> None:
            owed = undos.owed_for(self._user).filter(has_fallen_due=False)
            if by is None and not owed:
                pytest.fail("No action is due to be undone.")
            period = (
                min(undo.due_at for undo in owed if undo.due_at) - clock.now() if by is None else by
            )
            owed.update(due_at=F("due_at") - period)
            undo_queue.look_now(self._organisation.pk)

        self._then_work(move)

    def _decide(self, status: Any, comment: str) -> None:
        from agentstate.approvals import lifecycle
        from agentstate.approvals.models import ApprovalRequest

        for request in ApprovalRequest.objects.filter(requester=self._user, status="pending"):
            with lifecycle.locked(request):
                lifecycle.close(request, status, by=self._admin, comment=comment)

    def _then_work(self, action: Callable[[], object]) -> None:
        with self._loaded():
            with self._scope():
                action()
            while work := self._next_job() or self._next_run():
                with suppress(_Crash):
                    work()
        if self._recorded and self._recorded.unknown:
            pytest.fail(f"The test has no result for {', '.join(self._recorded.unknown)}.")

    def _next_job(self) -> Callable[[], object] | None:
        from agentstate.jobs import running
        from agentstate.jobs.models import Job
        from agentstate.runtime.engine import undo_starts

        with self._scope():
            jobs = Job.objects.filter(organisation=self._organisation, kind=Job.Kind.UNDO)
            jobs.filter(is_held=True).update(due_at=clock.Now())  # It has crashed.
            job = jobs.filter(due_at__lte=clock.Now()).order_by("-is_held", "due_at").first()
        return partial(running.run, job.pk, undo_starts.run_job) if job else None

    def _next_run(self) -> Callable[[], object] | None:
        from agentstate.runtime.engine import loop
        from agentstate.runtime.models import Run

        with self._scope():
            timed = Run.objects.filter(sender=self._user, due_at__isnull=False)
            for run in timed.order_by("created_at"):
                waits = run.calls.filter(status="pending", started_at__isnull=False)
                if not (run.status == "waiting" and waits.filter(tool="wait_for_event").exists()):
                    waits.filter(tool="sleep").update(started_at=clock.after(timedelta(days=-400)))
                    timed.filter(pk=run.pk).update(due_at=clock.Now())
                    return partial(loop.advance, run.pk)
        return None

    def _latest_run(self) -> Any:
        with self._scope():
            return self._conversation.runs.filter(parent=None).latest("created_at")

    @off_loop
    def _scripted_replies(self) -> int:
        with self._scope():
            branches = self._conversation.branches.all()
            said = [
                checkpoint.message for branch in branches for checkpoint in branch.checkpoints.all()
            ]
        return sum((message.provider or {}).get("model") == _MODEL for message in said)

    @contextmanager
    def _loaded(self) -> Iterator[None]:
        from agentstate.runtime.calls import invocation
        from agentstate.runtime.definitions import registry
        from agentstate.runtime.engine import leases

        def crash_if_due(**kwargs: Any) -> None:
            if next(self._commits) == self._crash_at:
                self.crashed = True
                raise _Crash

        with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
            for agent in self._agents:
                patch.setitem(registry.agents(), agent.name, agent)
            if self._recorded:
                patch.setattr(invocation, "run_tool", self._recorded.run_tool)
            leases.committing.connect(crash_if_due)
            stack.callback(leases.committing.disconnect, crash_if_due)
            yield

    def _scope(self) -> Any:
        return scope.of_organisation(self._organisation.pk)


class Harness:
    """The pytest fixture `agentstate`."""

    def chat(
        self,
        agent: Agent,
        script: Script | None = None,
        *,
        context: dict[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        results: Sequence[Result] | None = None,
        email: str = "",
        groups: Sequence[str] = (),
    ) -> Chat:
        """A new `Chat`. The script's items are the replies of the model, and of sub-agents'.
        With `results`, no tool runs, and a call that has none fails the test."""
        return Chat(
            agent,
            script=script,
            context=context,
            secrets=secrets,
            results=results,
            email=email,
            groups=groups,
        )

    def crashing(
        self,
        agent: Agent,
        script: Script | None = None,
        *,
        context: dict[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        email: str = "",
        groups: Sequence[str] = (),
    ) -> Iterator[Chat]:
        """Yield a chat for each crash: just before, and just after, each of the worker's commits.

        Do the same with each chat. The last one is the first that did not crash.
        """
        for moment in count():
            yield (
                chat := Chat(
                    agent,
                    crash_at=moment,
                    script=script,
                    context=context,
                    secrets=secrets,
                    email=email,
                    groups=groups,
                )
            )
            if not chat.crashed:
                return


@pytest.fixture(scope="session")
def agentstate() -> Iterator[Harness]:
    with ExitStack() as stack:
        if not apps.ready:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            # Never the developer's own database, broker or files.
            for name in [*os.environ]:
                if name.startswith(("AGENTSTATE_", "DATABASE_URL", "REDIS_URL", "EMAIL_URL")):
                    patch.delenv(name) if name != "AGENTSTATE_CACHE" else None
            patch.setenv("AGENTSTATE_EMBEDDINGS", "none")
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(startup.opened(DataFolder(Path(folder)), broker="checked"))
            from agentstate.server import celery  # noqa: F401
        if not apps.is_installed("agentstate.runtime"):
            pytest.fail(
                "Another project has set Django up. Test agents in a pytest run without it."
            )
        yield Harness()


def _opened(file: File) -> BytesIO:
    return BytesIO(file.content.encode() if isinstance(file.content, str) else file.content)


def _scripted(
    agent: Agent, script: Script | None, replies_so_far: Callable[[], int]
) -> list[Agent]:
    """The agent and its sub-agents. The script also speaks for those that would ask a provider."""
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    def on_script(original: Agent) -> Agent:
        async def answer(messages: list[Any], about: Any) -> AsyncIterator[Any]:
            # Not by a counter, so that a step that is taken again gets the same reply.
            if (number := replies_so_far()) >= len(script or ()):
                pytest.fail(
                    f"The model was asked for reply {number + 1}, and the script has {number}."
                )
            reply = as_reply((script or ())[number], original.output)
            if reply.text:
                yield reply.text
            for index, call in enumerate(reply.calls):
                yield {index: DeltaToolCall(call.tool, call.text)}

        scripted = copy.copy(original)
        scripted.step, scripted.model = (
            None,
            FunctionModel(stream_function=answer, model_name=_MODEL),
        )
        return scripted

    def is_scripted(candidate: Agent) -> bool:
        asks_a_provider = not candidate.runs_own_code and isinstance(candidate.model, str | None)
        return script is not None and (candidate is agent or asks_a_provider)

    found = [
        on_script(reached) if is_scripted(reached) else reached
        for reached in agent.with_sub_agents()
    ]
    if agent.organisations is not None:  # A test has an organisation of its own.
        found[0] = copy.copy(found[0])
        found[0].organisations = None
    return found
