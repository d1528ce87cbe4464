"""Chat Completions. The reply has all that the agent says, then anything that it waits for."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from django.http import HttpResponseBase
from django.utils import timezone
from rest_framework.request import Request

from agentstate.api import feeds
from agentstate.api.contents import Transcript
from agentstate.api.feeds import Feed, Snapshot
from agentstate.api.openai import parsing
from agentstate.api.openai.base import OpenAi
from agentstate.api.pieces import Pieces
from agentstate.core import clock
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.http import errors, sources, sse
from agentstate.http.thread_pool import in_thread_at_once
from agentstate.http.waiting import LateJson, Outcome
from agentstate.runtime.definitions.mcp.servers import MISSING_TOOLS
from agentstate.runtime.frontends import histories, incoming, pauses, side_requests
from agentstate.runtime.frontends.incoming import Terms
from agentstate.runtime.models import Exchange, Run, RunStatus

PATIENCE = 45  # Seconds, which is less than proxies usually wait for a first byte.

_DONE = sse.event("[DONE]")
# Chat clients send these whether or not anyone chose them. The agent's own settings hold.
_IGNORED = {
    *["temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed", "stop"],
    *["max_tokens", "max_completion_tokens", "logit_bias", "reasoning_effort", "verbosity"],
    *["store", "service_tier", "parallel_tool_calls", "tool_choice", "tools"],
    *["prompt_cache_key", "prompt_cache_retention"],
}


_LATE = (
    "This is the reply to the same message of {when}. Nothing has been done again. "
    "If you want it done again, send the message once more."
)


class ChatCompletions(OpenAi):
    def post(self, request: Request) -> HttpResponseBase:
        asked = parsing.parameters(
            request.data,
            _IGNORED,
            **dict.fromkeys(["model", "user", "safety_identifier"], (str,)),
            **dict.fromkeys(["metadata", "stream_options"], (dict,)),
            messages=(list,),
            stream=(bool,),
        )
        agent, transcript = self.agent(asked), _transcript(asked.pop("messages", None))
        is_stream, options = asked.pop("stream", False), asked.pop("stream_options", {})
        incoming.check(said := transcript.said, field="messages")
        told = transcript.instructions
        if side_requests.is_one(said, told):
            answer = partial(side_requests.answer, agent, said[-1].text, told, by=self.member)
            return _side_response(answer, agent.name, is_stream=is_stream)
        rest = asked | ({"instructions": told} if told else {})
        submission = incoming.submission(self.member, self.idempotency_key, said, rest)
        terms = Terms(self.member, agent, submission, asked_with=asked, instructions=told)
        exchange = histories.receive(
            said,
            terms,
            self.speaker(asked, told),
            is_retry=self.is_client_retry or None,
            may_be_late=True,
        )
        run, after, reply = exchange.run, exchange.reply_after, _Reply(exchange)
        feed = Feed(request, run, after or 0, with_earlier_runs=after is not None)
        if is_stream:
            with_usage = bool(options.get("include_usage"))
            return sse.response(_stream(feed, run, reply, with_usage=with_usage))
        response = LateJson(_whole(feed, reply), patience=PATIENCE)
        response["X-Should-Retry"] = "false"  # The run has tried again already.
        return response


def _transcript(messages: Any) -> Transcript:
    transcript = Transcript(messages, "messages")
    for message, field in transcript.numbered:
        match message:
            case {"role": "user" | "system" | "developer" as role, "content": content}:
                transcript.add(role, content, field)
            case {"role": "assistant"}:
                transcript.add("assistant", message.get("content"), field)
                transcript.add_calls(message.get("tool_calls"), field)
            case {"role": "tool", "tool_call_id": str(call_id), "content": content}:
                transcript.add_result(call_id, content, field)
            case _:
                raise Invalid(f"'{field}' must have a known role, and content.", field=field)
    return transcript


def _side_response(answer: Callable[[], str], agent: str, *, is_stream: bool) -> HttpResponseBase:
    run = Run(agent=agent, created_at=timezone.now())  # It is never saved.

    async def whole() -> AsyncIterator[Outcome | None]:
        message = {"role": "assistant", "content": await in_thread_at_once(answer)}
        yield 200, _head(run, "chat.completion") | _choices(message=message, finish_reason="stop")

    async def streamed() -> AsyncIterator[str]:
        delta = {"role": "assistant", "content": await in_thread_at_once(answer)}
        chunk = _head(run, "chat.completion.chunk") | _choices(delta=delta, finish_reason="stop")
        yield sse.json_event(chunk) + _DONE

    return sse.response(streamed()) if is_stream else LateJson(whole(), patience=PATIENCE)


def _choices(**choice: Any) -> Json:
    return {"choices": [{"index": 0, "logprobs": None, **choice}]}


class _Reply:
    def __init__(self, exchange: Exchange) -> None:
        self._opening = (
            _LATE.format(when=clock.in_words(exchange.run.created_at)) if exchange.is_late else ""
        )
        self._pieces, self._has_text, self._needs_break = Pieces(), False, False
        self.finish_reason, self._length = "stop", 0
        self.annotations: list[Json] = []

    def deltas(self, snapshot: Snapshot) -> Iterator[Json]:
        if opening := self._opening:
            self._opening = ""
            yield self._text(opening)
        for piece in self._pieces.of(snapshot):
            message = piece.checkpoint.message if piece.checkpoint else None
            if message and not message.is_reply:
                continue
            self._needs_break |= piece.is_first
            if piece.reasoning:
                yield {"reasoning_content": piece.reasoning}
            if piece.text:
                yield self._text(piece.text)
            if piece.checkpoint and message:
                began_at = max(0, self._length - len(message.content or ""))
                cited = sources.as_url_citations(piece.checkpoint, began_at)
                self.annotations += [{"type": "url_citation", "url_citation": url} for url in cited]
            if message and MISSING_TOOLS in message.note:
                self._needs_break = True
                yield self._text(message.note)
            if message:
                self.finish_reason = "length" if message.is_cut_off else "stop"
        for words in _closing_words(snapshot):
            self._needs_break = True
            yield self._text(words)

    def _text(self, text: str) -> Json:
        gap = "\n\n" if self._has_text and self._needs_break else ""
        self._has_text, self._needs_break = True, False
        self._length += len(gap + text)
        return {"content": gap + text}


def _closing_words(snapshot: Snapshot) -> list[str]:
    if snapshot.run.status == RunStatus.CANCELLED:
        return [snapshot.run.detail or "This was stopped before it had ended."]
    return [pauses.in_words(pause, takes_yes=True) for pause in pauses.answerable(snapshot.pauses)]


async def _stream(feed: Feed, run: Run, reply: _Reply, *, with_usage: bool) -> AsyncIterator[str]:
    head = _head(run, "chat.completion.chunk")

    def chunk(delta: Json, finish_reason: str | None = None) -> str:
        return sse.json_event(head | _choices(delta=delta, finish_reason=finish_reason))

    yield chunk({"role": "assistant", "content": ""})
    async for snapshot in feed.snapshots():
        yield "".join(map(chunk, reply.deltas(snapshot)))
        if snapshot.run.status == RunStatus.FAILED:
            yield sse.json_event(_failure(snapshot.run.detail))
            return
        if snapshot.is_resting:
            usage = sse.json_event(head | {"choices": [], "usage": _usage(snapshot.run)})
            # Once, since OpenAI's client cannot add to a list whose items have no index.
            cited = chunk({"annotations": reply.annotations}) if reply.annotations else ""
            yield cited + chunk({}, reply.finish_reason) + (usage if with_usage else "") + _DONE
            return
    yield sse.json_event(_failure(feeds.CUT_OFF))


async def _whole(feed: Feed, reply: _Reply) -> AsyncIterator[Outcome | None]:
    checkpoints = []
    async for snapshot in feed.snapshots():
        checkpoints += snapshot.checkpoints
        if snapshot.run.status == RunStatus.FAILED:
            yield 502, _failure(snapshot.run.detail)
            return
        if snapshot.is_resting:
            yield 200, _completion(replace(snapshot, checkpoints=checkpoints), reply)
            return
        yield None
    yield 503, _failure(feeds.CUT_OFF)


def _completion(snapshot: Snapshot, reply: _Reply) -> Json:
    message = {"content": ""}
    for delta in reply.deltas(snapshot):
        message |= {name: message.get(name, "") + text for name, text in delta.items()}
    cited = {"annotations": reply.annotations} if reply.annotations else {}
    whole = {"role": "assistant", "refusal": None, **message, **cited}
    choices = _choices(message=whole, finish_reason=reply.finish_reason)
    return _head(snapshot.run, "chat.completion") | choices | {"usage": _usage(snapshot.run)}


def _head(run: Run, kind: str) -> Json:
    created = int(run.created_at.timestamp())
    return {"id": f"chatcmpl-{run.pk.hex}", "object": kind, "created": created, "model": run.agent}


def _usage(run: Run) -> Json:
    used = run.total
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.tokens,
        "prompt_tokens_details": {"cached_tokens": used.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
    }


def _failure(sentence: str) -> Json:
    return errors.body("/v1/", 502, sentence)
