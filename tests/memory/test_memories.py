"""Memory by itself, through the REST API and the page, with no agent."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.test import override_settings

from agentstate.memory import embedders, forgetting, loading, memories, snippets, vectors
from agentstate.memory.models import Memory, Snippet
from tests.support.people import Team, take_in


def found(person, query, **more):
    return [hit["text"] for hit in person.recall(query, **more)["results"]]


def current(person):
    return [memory["text"] for memory in person.all("memories/")]


def test_a_write_is_found_by_keyword_at_once_and_by_meaning_once_embedded(user):
    user.post("memories/", text="I am allergic to peanuts")
    user.post("memories/", text="The quarterly report is due on Fridays")
    assert found(user, "peanut") == ["I am allergic to peanuts"]
    assert found(user, "Which food makes me ill?") == []
    vectors.fill()
    assert found(user, "Which food makes me ill?") == ["I am allergic to peanuts"]


def test_a_new_fact_supersedes_the_old_one_and_the_history_stays(user):
    user.post("memories/", text="I live in Bern", key="home")
    new = user.post("memories/", text="I live in Zurich", key="home")
    assert found(user, "live") == current(user) == ["I live in Zurich"]
    history = user.all(f"memories/{new['id']}/history/")
    assert [(memory["text"], bool(memory["superseded_at"])) for memory in history] == [
        ("I live in Zurich", False),
        ("I live in Bern", True),
    ]
    stale = user.request("PATCH", f"memories/{history[1]['id']}/", {"text": "I live in Basel"})
    assert stale.status_code == 409


def test_a_fact_without_a_key_is_superseded_by_its_id(user):
    old = user.post("memories/", text="I drive a van")
    user.post("memories/", text="I have no car", replaces=old["id"])
    assert current(user) == ["I have no car"]


def test_a_repeated_fact_makes_no_duplicate(user):
    first = user.post("memories/", text="I have two cats.")
    again = user.post("memories/", text="  i have TWO cats", key="pets")
    assert (again["id"], again["key"], current(user)) == (first["id"], "pets", ["I have two cats."])


def test_writers_of_one_key_at_once_leave_one_value_and_all_in_the_history(user):
    texts = [f"Value {number}" for number in range(6)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda text: memories.remember(text, by=user.member, key="k"), texts))
    (last,) = user.all("memories/")
    history = user.all(f"memories/{last['id']}/history/")
    assert (sorted(memory["text"] for memory in history), history[0]["id"]) == (texts, last["id"])


def test_preferences_keep_their_types_and_show_in_the_view(team, user, superuser):
    user.put("preferences/Page size/", value=50)
    user.put("preferences/language/", value="Spanish")
    refused = user.request("PUT", "preferences/page_size/", {"value": "fifty"})
    assert (refused.status_code, "type number" in refused.json()["detail"]) == (400, True)
    assert [(p["key"], p["type"]) for p in user.all("preferences/")] == [
        ("language", "text"),
        ("page_size", "number"),
    ]
    superuser.execute(f"SET agentstate.organisation = '{team.organisation.pk}'")
    assert superuser.execute("SELECT user_name, preferences FROM user_profiles").fetchall() == [
        (user.name, {"language": "Spanish", "page_size": 50})
    ]


def test_an_expired_entry_is_never_returned_and_a_sliding_one_lives_while_used(team, user, travel):
    fixed = user.post("memories/", text="Gate fixed", kind="session", ttl_seconds=3600)
    user.post("memories/", text="Gate sliding", kind="session", ttl_seconds=3600, sliding=True)
    for _ in range(2):
        travel(minutes=40)
        assert "Gate sliding" in found(user, "gate")
    assert found(user, "gate") == current(user) == ["Gate sliding"]
    assert user.request("GET", f"memories/{fixed['id']}/").status_code == 404
    assert (
        "Gate fixed"
        not in user.page("/memory/?tab=session") + user.download("memories/export/").decode()
    )
    travel(minutes=61)
    assert found(user, "gate") == []
    forgetting.remove_expired()
    with team.scope():
        assert (Memory.objects.count(), Snippet.objects.count()) == (0, 0)


def test_only_an_admin_writes_what_everyone_knows(user, admin):
    common = {"text": "Refunds take five days", "subject": "organisation"}
    assert user.request("POST", "memories/", common).status_code == 403
    kept = admin.post("memories/", **common)
    admin.post("memories/", text="Refunds need a receipt", subject="agent", agent="shop")
    admin.post("memories/", text="Refunds bore me")
    assert sorted(found(user, "refunds")) == ["Refunds need a receipt", "Refunds take five days"]
    assert found(user, "refunds", agent="other") == ["Refunds take five days"]
    assert user.request("DELETE", f"memories/{kept['id']}/").status_code == 403
    assert found(Team().add("admin"), "refunds") == []


def test_forgetting_takes_every_version_and_the_record_never_had_the_text(user, admin, superuser):
    user.post("memories/", text="My code is plugh", key="code")
    last = user.post("memories/", text="My code is plover", key="code")
    user.request("DELETE", f"memories/{last['id']}/")
    for table in ("memory_memory", "memory_snippet", "audit_content"):
        assert not superuser.execute(
            f"SELECT FROM {table} t WHERE t::text ~ 'plugh|plover'"
        ).rowcount
    actions = [event["action"] for event in admin.all("audit/") if "memory" in event["action"]]
    assert actions == ["memory.forgotten", "memory.changed", "memory.added"]


@pytest.mark.parametrize(
    "text", ["a\0b nul", "half \ud83d pair", "東京に住んでいます", "x" * 10_000]
)
def test_any_text_comes_back_exactly_and_can_be_embedded(team, user, text):
    user.post("memories/", text=text)
    vectors.fill()
    assert current(user) == [text]
    with team.scope():
        assert not Snippet.objects.filter(vector=None).exists()


@pytest.mark.parametrize(
    "query", ["' | & !:* (", "\0", "the", "31 February 2023", "9999-12-31", "\\"]
)
def test_operators_and_odd_queries_are_only_text(user, query):
    user.post("memories/", text="Something else")
    assert found(user, query) == []


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("GET", "memories/search/?q=%20", None, "A query is 1 to 2,000"),
        ("GET", "memories/search/", None, "q: This field is required"),
        ("GET", f"memories/search/?q={'x' * 2001}", None, "A query is 1 to 2,000"),
        ("POST", "memories/", {"text": " "}, "1 to 10,000 characters"),
        ("POST", "memories/", {"text": "x" * 10_001}, "1 to 10,000 characters"),
        ("POST", "memories/", {"text": "x", "key": "a\0"}, "no NUL"),
        ("POST", "memories/", {"text": "x", "sliding": True}, "expires"),
        ("PUT", "preferences/k/", {"value": None}, "may not be null"),
    ],
)
def test_bad_input_names_its_cause(user, method, path, body, cause):
    response = user.request(method, path, body)
    assert (response.status_code, cause in response.json()["detail"]) == (400, True)
    assert current(user) == []


def test_a_token_budget_bounds_the_hits(user):
    for number in range(10):
        user.post("memories/", text=f"Trip number {number} went to the coast " + "and on " * 20)
    assert (len(found(user, "trip")), len(found(user, "trip", tokens=200))) == (10, 2)


def test_past_turns_are_found_by_speaker_date_and_the_question_before_them(user):
    def chat(day, *turns):
        roles = {"Ana": "user", "Ben": "assistant"}
        said = [{"role": roles[who], "name": who, "content": text} for who, text in turns]
        return {"created_at": f"{day}T12:00:00Z", "messages": said}

    take_in(
        user,
        [
            chat("2023-03-02", ("Ana", "I went hiking"), ("Ben", "I went hiking too, for once")),
            chat(
                "2023-08-09",
                ("Ana", "Nice"),
                ("Ben", "Which instrument do you play?"),
                ("Ana", "Cello"),
            ),
            chat("2023-11-20", ("Ana", "We went hiking again")),
        ],
    )
    assert found(user, "When did Ben go hiking?")[0] == "Ben: I went hiking too, for once"
    assert found(user, "hiking in November 2023")[0] == "Ana: We went hiking again"
    assert "Ana: Cello" in found(user, "Which instrument does Ana play?")[:2]


def test_a_long_turn_is_found_by_its_end(user, chat):
    chat.say("Nothing much happened. " * 200 + "Then the zeppelin landed.")
    assert found(user, "zeppelin")[0].endswith("Then the zeppelin landed.")


def test_snippets_cover_a_text_and_fit_an_index_row():
    for text in [
        "word " * 500,
        "".join(map(chr, range(0x4E00, 0x5600))),
        "\ud800" * 900,
        "é" * 999,
    ]:
        stretches = list(snippets._spans(text))
        assert "".join(text[start:end] for start, end in stretches) == text


@pytest.fixture
def endpoint(provider, monkeypatch):
    monkeypatch.setattr(loading, "_failures", {})
    yield provider
    provider.embeddings_fail = False
    vectors.report("")


def test_with_the_model_unreachable_keywords_go_on_and_the_page_says_so(user, endpoint):
    endpoint.embeddings_fail = True
    with override_settings(AGENTSTATE_EMBEDDINGS="openai:letters"):
        user.post("memories/", text="I keep bees")
        vectors.fill()
        assert (found(user, "bees"), user.recall("bees")["semantic"]) == (["I keep bees"], False)
        assert "words alone. Its endpoint answered 503." in user.page("/memory/")
        endpoint.embeddings_fail = False
        loading._failures.clear()
        vectors.fill()
        assert "words alone" not in user.page("/memory/")


def test_a_new_model_embeds_everything_anew_while_the_old_vectors_serve(team, user, endpoint):
    user.post("memories/", text="I am allergic to peanuts")
    user.post("memories/", text="The quarterly report is due on Fridays")
    vectors.fill()
    with override_settings(AGENTSTATE_EMBEDDINGS="openai:letters"):
        assert found(user, "Which food makes me ill?") == ["I am allergic to peanuts"]
        vectors.fill()
        with team.scope():
            assert set(Snippet.objects.values_list("model", flat=True)) == {"openai:letters"}
        assert found(user, "stunaep")[0] == "I am allergic to peanuts"  # It counts letters.


def test_the_longest_vector_with_the_smallest_values_is_stored_and_found(user, monkeypatch):
    vector = [1.0] + [1e-30] * (embedders.MAX_DIMENSIONS - 1)
    monkeypatch.setattr(embedders, "embed", lambda model, texts, timeout: [vector] * len(texts))
    with override_settings(AGENTSTATE_EMBEDDINGS="openai:long"):
        user.post("memories/", text="I keep bees")
        vectors.fill()
        assert found(user, "unrelated") == ["I keep bees"]


def test_the_page_adds_edits_forgets_pauses_and_exports(user):
    def post(path, **form):
        return user.browser.post(path, form, follow=True).text

    assert "I row on &lt;Sundays&gt;" in post("/memory/", text="I row on <Sundays>", key="sport")
    assert "columns: 3" in post("/memory/?tab=preferences", key="Columns", value="3", type="number")
    (memory,) = user.all("memories/?kind=fact")
    post(f"/memory/{memory['id']}/", text="I swim")
    detail = user.page(f"/memory/{memory['id']}/")
    assert all(text in detail for text in ["I swim", "I row on", "superseded", "Added by you"])
    assert "I swim" in user.page("/memory/?q=swimming")
    exported = list(map(json.loads, user.download("memories/export/").splitlines()))
    assert sorted(line["text"] for line in exported) == [
        "I row on <Sundays>",
        "I swim",
        "columns: 3",
    ]
    assert "Memory is paused" in post("/memory/pause/", paused="1")
    post(f"/memory/{memory['id']}/forget/")
    assert [preference["value"] for preference in user.all("memories/")] == [3]
