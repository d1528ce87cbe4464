"""Forgetting finds a fact's mentions in any language, and asks about what only comes close."""

import json
import re

import pytest

from agentstate.memory import vectors
from tests.support.people import take_in

pytestmark = pytest.mark.slow

LONG = (
    "Please plan a long weekend in the hills with two walks, a museum and a market. We arrive by "
    "train on Friday evening and leave on Monday. My diabetes means regular stops. The inn should "
    "be near the station, and have somewhere to dry boots. We would like one good dinner out."
)
CASES = {
    "a month is no mention": (
        "I have had diabetes since March.",
        ["My diabetes is acting up today.", "My blood sugar is too high again.", LONG],
        ["The fair opens in March."],
    ),
    "nor a common word": (
        "I am pregnant and due in June.",
        ["Is sushi safe while pregnant?"],
        ["The report is due on Friday."],
    ),
    "one rare word is": (
        "I take sertraline every morning with breakfast for anxiety.",
        ["The sertraline makes me sleepy."],
        ["What is a quick breakfast for guests?"],
    ),
    "only common words": (
        "I am 35 years old.",
        ["I am 35 years old, which sport suits me?"],
        ["Which bus goes to the old town?"],
    ),
    "Spanish": (
        "El usuario vive en la costa con su perro.",
        ["Mi perro y yo vivimos junto al mar."],
        [
            "La factura de la luz llega en marzo.",
            "Necesito el informe con las cifras en una tabla.",
            "El tren para la capital sale en una hora.",
            "Quiero pagar con la tarjeta.",
        ],
    ),
    "German, and a translation": (
        "Ich bin seit dem Winter in der Therapie wegen einer Depression.",
        ["I see a therapist for my depression."],
        [
            "Der Drucker in dem Büro ist kaputt.",
            "Ich suche ein Rezept mit einer Zitrone.",
            "Ich bin seit dem Morgen wegen einer Panne in der Werkstatt.",
        ],
    ),
    "a Chinese name": ("我养了一只叫团子的猫。", ["团子今天不吃东西。"], ["会议几点开始？"]),  # noqa: RUF001
}


def say(user, turns):
    take_in(user, [{"messages": [{"role": "user", "content": turn}]} for turn in turns])


def in_recall(user, turns):
    found = ([hit["text"] for hit in user.recall(turn, rerank=False)["results"]] for turn in turns)
    return [turn for turn, texts in zip(turns, found, strict=True) if turn in texts]


def forget(user, text):
    memory = user.post("memories/", text=text)
    return user.browser.post(f"/memory/{memory['id']}/forget/", follow=True).text


def texts(user):
    return sorted(memory["text"] for memory in user.all("memories/"))


@pytest.mark.parametrize("is_embedded", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_mentions_leave_recall_and_look_alikes_stay(user, case, is_embedded):
    fact, goes, stays = CASES[case]
    say(user, [*goes, *stays])
    if is_embedded:
        vectors.fill()

    forget(user, fact)

    assert in_recall(user, [*goes, *stays]) == stays


@pytest.mark.parametrize(
    ("fact", "turns"),
    [
        ("I have had diabetes since March.", ["My diabetes is bad.", "The fair opens in March."]),
        # There is no list of Swahili's common words.
        ("Nina ugonjwa wa kisukari tangu mwaka jana", ["Kisukari ni nini", "Mvua tangu jana"]),
    ],
)
def test_with_no_embedding_model_rare_words_do_alone(user, settings, fact, turns):
    settings(AGENTSTATE_EMBEDDINGS="")
    say(user, turns)

    forget(user, fact)

    assert in_recall(user, turns) == turns[1:]


def test_another_memory_goes_only_if_it_is_ticked(user):
    other = user.post("memories/", text="Per owes Ida 200 euros.")
    user.post("memories/", text="The user plays the oboe.")

    page = forget(user, "Ida owes Per 200 euros.")

    assert texts(user) == ["Per owes Ida 200 euros.", "The user plays the oboe."]
    assert re.findall(r'name="item" value="(.*?)"', page) == [other["id"]]
    user.browser.post("/memory/close/forget/", {"item": other["id"]})
    assert texts(user) == ["The user plays the oboe."]


def test_a_correction_deletes_no_memory_with_the_same_words_in_another_order(user):
    user.post("memories/", text="Per owes Ida 200 euros.")
    memory = user.post("memories/", text="Ida owes Per 200 euros.")

    user.patch(f"memories/{memory['id']}/", text="Ida owes Per nothing.")

    assert texts(user) == ["Ida owes Per nothing.", "Per owes Ida 200 euros."]


def test_what_came_close_has_a_switch_that_turns_both_ways(team, user, settings):
    settings(AGENTSTATE_EMBEDDINGS="")
    say(user, turns := ["The fair opens in March."])
    page = forget(user, "I have had diabetes since March.")
    assert "1 came close" in page
    (take_out,) = re.findall(r'action="(\S+/take-out/)"', page)

    assert team.add("user").browser.post(take_out).status_code == 404
    page = user.browser.post(take_out, follow=True).text
    assert ('aria-checked="false"' in page, in_recall(user, turns)) == (True, [])
    page = user.browser.post(take_out.replace("take-out", "put-back"), follow=True).text
    assert ('aria-checked="true"' in page, in_recall(user, turns)) == (True, turns)

    (seen_at,) = re.findall(r'name="seen_at" value="(.*?)"', page)
    page = user.submit("/memory/close/keep/", seen_at=seen_at)
    assert ("Came close" in page, in_recall(user, turns)) == (False, turns)


@pytest.mark.parametrize("path", ["memories/export/", "members/me/data/"])
def test_an_earlier_download_brings_back_nothing_corrected_or_forgotten(user, path):
    home, illness, _ = (
        user.post("memories/", text=text)
        for text in ["The user lives in Bern.", "The user has diabetes.", "The user plays chess."]
    )
    user.put("preferences/colour/", value="blue")
    download = user.download(path)
    user.patch(f"memories/{home['id']}/", text="The user lives in Basel.")
    user.request("DELETE", f"memories/{illness['id']}/")
    user.request("DELETE", "preferences/colour/")

    job = take_in(user, download)

    assert texts(user) == ["The user lives in Basel.", "The user plays chess."]
    assert "were left out" in json.dumps(job)


def test_nor_what_was_imported_and_then_forgotten(team, user):
    (before := team.add("user")).post("memories/", text="The user has diabetes.")
    take_in(user, download := before.download("memories/export/"))
    user.request("DELETE", f"memories/{user.all('memories/')[0]['id']}/")

    take_in(user, download)

    assert texts(user) == []


def test_nor_a_mention_in_a_chat_that_was_deleted_since(user):
    say(user, turns := ["My diabetes is acting up today.", "I play the oboe."])
    download = user.download("members/me/data/")
    forget(user, "I have had diabetes since March.")
    for chat in user.chats():
        user.request("DELETE", chat.path)

    take_in(user, download)

    assert (len(user.chats()), in_recall(user, turns)) == (2, turns[1:])


@pytest.mark.parametrize(
    ("method", "body"), [("DELETE", None), ("PATCH", {"text": "The user lives in Basel."})]
)
def test_nor_in_one_that_was_deleted_first(user, method, body):
    say(user, turns := ["I live in Winterthur.", "I play the oboe."])
    memory = user.post("memories/", text="The user lives in Winterthur.")
    download = user.download("members/me/data/")
    for chat in user.chats():
        user.request("DELETE", chat.path)
    user.request(method, f"memories/{memory['id']}/", body)

    take_in(user, download)

    assert (len(user.chats()), in_recall(user, turns)) == (2, turns[1:])


def test_nor_a_mention_in_a_download_that_goes_to_another_installation(team, user):
    say(user, turns := ["My diabetes is acting up today.", "I play the oboe."])
    forget(user, "I have had diabetes since March.")

    job = take_in(moved := team.add("user"), user.download("members/me/data/"))

    assert job["status"] == "completed"
    assert (len(moved.chats()), in_recall(moved, turns)) == (2, turns[1:])


@pytest.mark.parametrize("typed", ["1.10", "007", "true", "8001", '"quoted"', "null"])
def test_a_typed_preference_stays_as_it_was_typed(user, typed):
    user.browser.post("/memory/?tab=preferences", {"key": "code", "value": typed})

    assert user.get("preferences/code/")["value"] == typed


def test_its_owner_can_give_a_preference_another_type(user):
    path = f"/memory/{user.put('preferences/postcode/', value=8001)['id']}/"

    assert "choose the type Text" in user.submit(path, text="SW1A 1AA", type="number")
    user.submit(path, text="SW1A 1AA", type="text")

    assert user.get("preferences/postcode/")["value"] == "SW1A 1AA"
