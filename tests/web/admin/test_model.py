import html

import pytest

from agentstate import Agent
from agentstate.demo.rules import unless_a_model_is_set
from agentstate.runtime.llm import providers
from tests.support import anthropic, gemini, jobs, responses
from tests.support.people import Team
from tests.support.provider import KEY, Says
from tests.support.traces import traces

PATH = "/settings/model/"


@pytest.fixture
def terms(provider, settings):
    settings(AGENTSTATE_MODEL="")
    address = provider.environment["OPENAI_BASE_URL"]
    return {"provider": "openai-chat", "name": "on-the-page", "base_url": address, "api_key": KEY}


def tried(admin, **terms):
    return html.unescape(admin.browser.post(f"{PATH}try/", terms).text)


def test_it_serves_the_next_run_of_its_own_organisation_alone(
    user, admin, terms, provider, superuser, installed
):
    failed = (chat := user.chat("modelled")).say("Hi")
    assert "Connected" in admin.submit(PATH, **terms)
    user.post(f"runs/{failed['id']}/retry/")
    user.team.work()
    assert (chat.contents()[-1], provider.requests[-1]["model"]) == ("Done.", "on-the-page")
    assert Team().add("user").chat("modelled").say("Hi")["status"] == "failed"
    assert (KEY in admin.page(PATH), traces(superuser, installed, KEY)) == (False, [])

    admin.submit(f"{PATH}disconnect/")
    assert chat.say("Hi")["status"] == "failed"


def test_the_variable_still_wins(user, admin, terms, provider, settings):
    admin.submit(PATH, **terms)
    settings(AGENTSTATE_MODEL="openai-chat:recorded")
    user.chat("modelled").say("Hi")
    assert (provider.requests[-1]["model"], "Not in use" in admin.page(PATH)) == ("recorded", True)


def test_the_demo_points_there_and_then_uses_it(
    user, admin, terms, load, provider, travel, superuser
):
    jobs.cancel_all("distillation")
    agent = load(Agent("ruled", **unless_a_model_is_set(lambda turn: "By the rules.")))
    assert f'<a href="{PATH}">Connect a model' in admin.page(f"/?agent={agent}")
    (chat := user.chat(agent)).say("Hi")
    admin.submit(PATH, **terms)
    chat.say("I live in Bern")
    assert (chat.contents()[1::2], "plain rules" in chat.page()) == (
        ["By the rules.", "Done."],
        False,
    )

    provider.script.append(Says('[{"text": "They live in Bern"}]'))
    travel(hours=2)
    jobs.distil_due(providers.distil)
    assert [memory["text"] for memory in user.all("memories/")] == ["They live in Bern"]


def test_try_it_says_what_happened_and_saves_nothing(admin, terms):
    assert "It answered “Done.”" in tried(admin, **terms)
    assert "refused the API key" in tried(admin, **terms | {"api_key": "wrong"})
    assert "Model: This field is required" in tried(admin, **terms | {"name": ""})
    assert "Connected" not in admin.page(PATH)


def test_no_key_goes_to_an_address_that_it_was_not_given_for(admin, terms):
    """The stand-in accepts the stored key and the operator's, which are the same here."""
    admin.submit(PATH, **terms)
    without_key = terms | {"api_key": ""}
    assert "It answered" in tried(admin, **without_key)
    elsewhere = terms["base_url"].replace("/v1", "/other")
    keyless = without_key | {"base_url": elsewhere, "needs_no_key": "on"}
    assert "refused the API key" in tried(admin, **keyless)


def test_a_shared_server_refuses_private_addresses(user, admin, terms, settings, provider):
    admin.submit(PATH, **terms)
    settings(AGENTSTATE_URL="http://agents.example.com")
    assert "private or link-local" in tried(admin, **terms)
    assert "private or link-local" in user.chat("modelled").say("Hi")["detail"]
    assert provider.requests == []


@pytest.mark.parametrize(
    ("kind", "name", "server", "path"),
    [
        ("anthropic", "claude-sonnet-5-5", anthropic.Anthropic, ""),
        ("google", "gemini-3-pro", gemini.Gemini, ""),
        ("openai", "gpt-5", responses.Responses, "/v1"),
    ],
)
def test_each_provider_is_asked_in_its_own_protocol(admin, kind, name, server, path):
    with server() as stand_in:
        said = tried(admin, provider=kind, name=name, api_key="key", base_url=stand_in.url + path)
    assert ("It answered" in said, len(stand_in.requests)) == (True, 1)


def test_a_new_address_neither_gets_the_key_nor_erases_it(user, admin, terms, provider):
    admin.submit(PATH, **terms)
    moved = terms | {"base_url": terms["base_url"].replace("127.0.0.1", "localhost"), "api_key": ""}

    assert "Give the key again" in admin.submit(PATH, **moved)
    assert user.chat("modelled").say("Hi")["status"] == "completed"
    assert "No key" in admin.submit(PATH, **moved, needs_no_key="on")
