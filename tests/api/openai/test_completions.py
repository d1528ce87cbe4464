"""/v1/chat/completions. How histories are recognised is in test_histories.py."""

import base64
import json
import re
import threading

import openai
import pytest

from tests.support.cluster import eventually
from tests.support.files import picture
from tests.support.provider import Fails, Says
from tests.support.serving import ChatClient

HI = [{"role": "user", "content": "Hi"}]
USAGE = {
    "prompt_tokens_details": {"cached_tokens": 20},
    "completion_tokens_details": {"reasoning_tokens": 3},
}


def image(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


def test_a_completion_has_the_words_and_the_usage_but_no_calls_to_run(ai, provider):
    provider.script += [
        Says("Looking.", [("c", "echo", {"value": 1})], tokens=(10, 1)),
        Says("It is 1.", reasoning="Hm.", tokens=(30, 5), usage=USAGE),
    ]
    told = [{"role": "system", "content": "Rhyme."}, *HI]
    done = ai.chat.completions.create(model="model", messages=told, temperature=0.7, max_tokens=9)
    (choice,), used = done.choices, done.usage
    assert (choice.message.content, choice.message.tool_calls) == ("Looking.\n\nIt is 1.", None)
    assert (choice.finish_reason, choice.message.reasoning_content) == ("stop", "Hm.")
    assert (used.prompt_tokens, used.completion_tokens, used.total_tokens) == (40, 6, 46)
    assert used.prompt_tokens_details.cached_tokens == 20
    assert used.completion_tokens_details.reasoning_tokens == 3
    assert "Rhyme." in provider.requests[0]["messages"][0]["content"]


def test_a_function_finds_the_system_prompt_in_its_context(ai):
    client = ChatClient(ai, "contextual")
    client.messages.append({"role": "system", "content": "Rhyme."})
    assert json.loads(client.say("Hi"))["instructions"] == "Rhyme."


def test_a_stream_is_live_and_a_dropped_one_neither_stops_nor_repeats(ai, user, provider):
    words, hold = "The first half comes early, and 後半は遅れて届きます.", threading.Event()
    provider.script.append(Says(words, hold=hold, tokens=(4, 2)))
    asked = {"model": "model", "messages": HI, "stream": True}
    with ai.chat.completions.create(**asked) as stream:
        early = next(text for chunk in stream if (text := chunk.choices[0].delta.content))
    assert words.startswith(early)
    assert early != words
    again = ai.chat.completions.create(**asked, stream_options={"include_usage": True})
    hold.set()
    *chunks, last = again
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == words
    assert (chunks[-1].choices[0].finish_reason, last.usage.total_tokens) == ("stop", 6)
    assert (len(provider.requests), len(user.all("runs/"))) == (1, 1)


def test_an_image_reaches_the_model_and_is_stored_once(ai, user, provider):
    data = base64.b64encode(picture()).decode()
    client = ChatClient(ai, "model")
    client.messages += image(f"data:image/png;base64,{data}")
    client._ask(), client.say("And its colour?")
    assert all("data:image/" in json.dumps(request) for request in provider.requests)
    (chat,) = user.chats()
    files = [file["name"] for message in chat.messages() for file in message.get("artifacts", [])]
    assert files == ["image.png"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_was_cut_off_says_length(ai, provider, stream):
    provider.script.append(Says("Half a", ending="length"))
    done = ai.chat.completions.create(model="model", messages=HI, stream=stream)
    assert ([*done][-1] if stream else done).choices[0].finish_reason == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_is_an_error_and_sending_again_goes_on_from_it(ai, provider, bank, user, stream):
    provider.script += [Says(calls=[("c", "pay", {"order": "1"})]), Fails(401), Says("Paid.")]
    client = ChatClient(ai, "model", stream=stream)
    with pytest.raises(openai.APIError if stream else openai.InternalServerError, match="key"):
        client.say("Pay")
    assert (client._ask(), len(bank.payments), len(user.all("runs/"))) == ("Paid.", 1, 1)


def test_a_long_sleep_and_a_stop_are_told_in_words(ai, user):
    client = ChatClient(ai)
    assert client.say([["sleep", {"seconds": 0.1}]]).endswith("Done.")
    assert re.search("Sleeping until .* UTC. See http", client.say([["sleep", {"seconds": 3600}]]))
    user.post(f"runs/{user.all('runs/?status=waiting')[0]['id']}/stop/")
    assert "was stopped" in client.again()


def test_a_stream_whose_key_is_revoked_ends_in_an_error(ai, admin, user, provider):
    provider.script.append(Says("Never mind", hold=(hold := threading.Event())))
    stream = ai.chat.completions.create(model="model", messages=HI, stream=True)
    eventually(lambda: provider.requests)
    admin.post(f"members/{user.name}/removal/")
    with pytest.raises(openai.APIError, match="no longer be followed"):
        list(stream)
    hold.set()


@pytest.mark.parametrize(
    ("given", "param"),
    [
        ({"n": 2}, "n"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": " "}]}, "messages"),
        ({"messages": [*HI, {"role": "assistant", "content": "So"}]}, "messages"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0]"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"messages": image("https://pictures.example/a.png")}, "messages[0].content"),
        ({"messages": image("data:image/png;base64,é")}, "messages[0].content"),
        ({"messages": HI * 10_001}, "messages"),
    ],
)
def test_bad_input_is_refused_by_name_and_stores_nothing(user, given, param):
    asked = {"model": "scripted", "messages": HI} | given
    refused = user.request("POST", "/v1/chat/completions", asked)
    assert (refused.status_code, refused.json()["error"]["param"], user.chats()) == (400, param, [])
