"""A stream gets a run's steps from the worker's notices, and reads the database only if it must."""

import json
import threading
from contextlib import contextmanager

import httpx
import pytest

from agentstate.accounts import keys, scope
from agentstate.api import feeds
from agentstate.runtime.reporting import live, step_notices
from tests.support.cluster import eventually
from tests.support.provider import Says

LOOKS = Says(calls=[("c", "look", {"order": "1"})], tokens=(7, 3))
ODD = "Done \0 \ud800 é"


@pytest.fixture
def reads(monkeypatch):
    """Each read of the database by a feed. None happens by the clock."""
    done, read = [], feeds.Feed._read
    monkeypatch.setattr(feeds, "QUIET", 600)
    monkeypatch.setattr(feeds.Feed, "_read", lambda feed: (read(feed), done.append(1))[0])
    return done


@contextmanager
def following(url, key, run, **headers):
    """The events of a run, whose model has been asked."""
    headers |= {"Authorization": f"Bearer {key}"}
    address = f"{url}/api/v1/runs/{run['id']}/events/"
    with httpx.stream("GET", address, headers=headers, trust_env=False, timeout=20) as response:
        lines = response.raise_for_status().iter_lines()
        yield (json.loads(line[6:]) for line in lines if line.startswith("data: "))


@pytest.fixture
def held(url, user, provider):
    """A run whose model waits for `hold`, then calls a tool, then answers."""
    hold = threading.Event()

    def answer(request):
        provider.requests.append(request)
        hold.wait(20)
        return Says(ODD, tokens=(11, 5)) if request["messages"][-1]["role"] == "tool" else LOOKS

    provider.answer, original = answer, provider.answer
    run = (chat := user.chat("model")).send("Look it up")
    eventually(lambda: provider.requests)
    yield chat, run, hold
    hold.set()
    provider.answer = original


def settled(events, reads):
    """Wait until the stream has begun, and no earlier notice is still on its way."""
    assert [next(events)["type"] for _ in range(2)] == ["message", "status"]
    threading.Event().wait(0.3)
    reads.clear()


def messages_in(events):
    return [event for event in events if event["type"] == "message"]


def test_steps_from_notices_are_those_in_the_database(url, user, held, reads):
    _, run, hold = held
    with following(url, user.key, run) as events:
        settled(events, reads)
        hold.set()
        told = [*events]
    assert reads == []
    with following(url, user.key, run) as events:
        stored = [*events]
    assert [message["role"] for message in messages_in(told)] == ["assistant", "tool", "assistant"]
    assert (messages_in(told), told[-1]) == (messages_in(stored)[1:], stored[-1])
    assert (told[-1]["status"], told[-1]["input_tokens"]) == ("completed", 18)


@pytest.mark.parametrize("fault", ["lost", "too long"])
def test_a_gap_is_filled_from_the_database(url, user, held, reads, monkeypatch, fault):
    _, run, hold = held
    notify = live.notify

    def losing_calls(topic, notice=live.CHANGED, **options):
        if b'"calls"' not in notice:
            notify(topic, notice, **options)

    if fault == "lost":
        monkeypatch.setattr(live, "notify", losing_calls)
    else:
        monkeypatch.setattr(step_notices, "MAX_BYTES", 10)
    with following(url, user.key, run) as events:
        settled(events, reads)
        hold.set()
        roles = [message["role"] for message in messages_in(events)]
    assert (roles, bool(reads)) == (["assistant", "tool", "assistant"], True)


@pytest.mark.parametrize("ending", ["key", "service key", "share"])
def test_no_step_follows_the_end_of_a_right(url, team, user, admin, held, reads, ending):
    chat, run, hold = held
    guest, headers = team.add("user"), {}
    chat.share(guest, "read")
    holder = admin if ending == "service key" else guest
    with scope.of_member(holder.member):
        terms = {"label": "feed", "by": None, "is_service": holder is admin}
        key = keys.create_key(holder.member, **terms)
    if holder is admin:
        headers["Agentstate-User"] = guest.name
    with following(url, key, run, **headers) as events:
        settled(events, reads)
        if ending == "share":
            chat.share(guest, None)
        else:
            with scope.of_member(holder.member):
                keys.revoke_key(holder.member.keys.get(label="feed"), by=holder.member)
        hold.set()
        assert [*events] == []
