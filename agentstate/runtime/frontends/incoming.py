"""Messages as a front end sends them, with their files inside, and the runs that they start."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from io import BytesIO

from django.db.models import Q

from agentstate.accounts.models import Member
from agentstate.conversations import artifacts
from agentstate.conversations.messages import Attachment, Message
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.core import clock, exact
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.runtime.context.effects import UNSURE
from agentstate.runtime.control import editing
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.engine import retrying, sending
from agentstate.runtime.engine.idempotency import Submission
from agentstate.runtime.models import MAY_HAVE_TAKEN_EFFECT, Run, RunStatus, ToolCall, requests_of

MAX_MESSAGES = 10_000  # In one request.
# A retry looks just like "regenerate". For so long after a run has ended, it is taken for a retry.
RETRY_WITHIN = timedelta(seconds=15)
RETRY_OF_ACTION_WITHIN = timedelta(days=1)  # Where the message's id shows that it is the same one.


@dataclass(frozen=True)
class Said:
    message: Message
    files: tuple[tuple[str, bytes], ...] = ()  # Names and contents.

    @property
    def text(self) -> str:
        return self.message.content or ""

    @property
    def is_from_user(self) -> bool:
        return self.message.role == "user"


@dataclass(frozen=True)
class Terms:
    """Everything in a request other than its messages."""

    by: Member
    agent: Agent
    submission: Submission
    context: Json = field(default_factory=dict)
    asked_with: Json = field(default_factory=dict)
    instructions: str = ""

    def __post_init__(self) -> None:
        if len(exact.dumps(self.context)) > (most := sending.MAX_CONTEXT_LENGTH):
            raise Invalid(f"A context has at most {most:,} characters of JSON.", field="context")
        sending.check_length(self.instructions)

    @property
    def for_run(self) -> Json:
        """The run's arguments. A model is given the instructions; a function or graph gets them as
        context.
        """
        context, asked_with = self.context, self.asked_with
        if self.by.is_customer:  # They instruct no agent, under any name.
            context, asked_with = without_instructions(context), without_instructions(asked_with)
        elif self.instructions:
            told = {"instructions": self.instructions}
            context = context | told if self.agent.runs_own_code else context
            asked_with = asked_with | told
        return {"agent": self.agent.name, "context": context or None, "asked_with": asked_with}


def without_instructions(given: Json) -> Json:
    return {name: value for name, value in given.items() if name != "instructions"}


def submission(by: Member, key: str, said: Sequence[Said], rest: Json) -> Submission:
    """The request's identity, which tells a true repeat from another use of its idempotency key."""
    *earlier, last = said
    files = [hashlib.sha256(content).hexdigest() for sent in said for _, content in sent.files]
    rest = rest | {"earlier": [sent.message.stored() for sent in earlier]}
    return Submission(by, key, last.text, rest | ({"files": files} if files else {}))


def check(said: Sequence[Said], *, field: str) -> None:
    """Refuse what cannot be sent, before any of its files is stored."""
    if not (said and said[-1].is_from_user and (said[-1].text.strip() or said[-1].files)):
        raise Invalid(f"'{field}' must end with a user's message that is not empty.", field=field)
    for sent in said:
        sending.check_length(sent.text)
        artifacts.check_sizes([(name, len(content)) for name, content in sent.files])


def add(branch: Branch, said: Sequence[Said], *, by: Member) -> list[Checkpoint]:
    """Put messages into the chat, without a run."""
    chat = branch.conversation
    messages = [replace(sent.message, attachments=_upload(chat, sent, by)) for sent in said]
    return editing.add(branch, messages, by=by)


def send(branch: Branch, said: Sequence[Said], terms: Terms, *, may_answer: bool = True) -> Run:
    """Send the last message, after putting the others into the chat."""
    *earlier, last = said
    add(branch, earlier, by=terms.by)
    return sending.send(
        branch.conversation,
        last.text,
        by=terms.by,
        branch=branch,
        artifacts=[file.id for file in _upload(branch.conversation, last, terms.by)],
        submission=terms.submission,
        client_id=last.message.client_id,
        may_answer=may_answer,
        **terms.for_run,
    )


def go_on(branch: Branch, terms: Terms) -> Run:
    return sending.go_on(branch, terms.submission, **terms.for_run)


def take_as_retry(run: Run, *, by: Member, is_same_message: bool) -> bool:
    """True if a repeated request should get this run. A failed run is retried.

    If false, the caller starts a branch, where the user is asked before any action is repeated.
    """
    if run.status == RunStatus.FAILED and retrying.can_retry(run):
        retrying.retry(run, by=by)
    if not run.finished_at:
        return True
    is_lasting = is_same_message and run.status == RunStatus.COMPLETED and has_acted(run)
    return clock.now() < run.finished_at + (RETRY_OF_ACTION_WITHIN if is_lasting else RETRY_WITHIN)


def has_acted(run: Run) -> bool:
    """True if the run may have had an effect, or has asked a question or filed a request."""
    calls = ToolCall.objects.filter(run__in=run.with_descendants())
    acts = calls.filter(MAY_HAVE_TAKEN_EFFECT | UNSURE | Q(is_question=True))
    return acts.exists() or requests_of(run).exists()


def _upload(conversation: Conversation, said: Said, by: Member) -> tuple[Attachment, ...]:
    return tuple(
        artifacts.upload(conversation, name, BytesIO(content), by=by)
        for name, content in said.files
    )
