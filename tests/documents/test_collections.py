"""Adding, replacing and deleting documents, and their indexing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from agentstate.documents import embedding, indexing
from agentstate.jobs.models import Job
from agentstate.memory import embedders
from tests.support import jobs
from tests.support.documents import LEAVE, add, found, index, leaks, names_found
from tests.support.files import pdf
from tests.support.traces import traces

LATER = LEAVE.replace("28", "30")


@pytest.fixture
def model(settings, monkeypatch):
    """Stands in for a provider of embeddings. `before` is called ahead of each request."""

    class Model:
        before, texts = staticmethod(bool), []

    def embed(name, texts, **options):
        return [
            [float("leave" in t or "holiday" in t), float("salary" in t), *[0.01] * 6]
            for t in texts
        ]

    def embed_passages(self, texts):
        Model.before()
        Model.texts += texts
        return embed("", texts)

    settings(AGENTSTATE_EMBEDDINGS="openai:first")
    monkeypatch.setattr(embedders, "embed", embed)
    monkeypatch.setattr(embedding.Embedder, "embed", embed_passages)
    return Model


def days(person):
    return [hit["text"].split()[-5] for hit in found(person, "days") if "days" in hit["text"]]


def test_a_result_names_its_document_heading_and_version(office, user):
    assert found(user, "When do I call in sick?") == [
        {
            "document": "leave.md",
            "version": 1,
            "passage": 2,
            "page": None,
            "not_read": "",
            "heading": "Leave \u203a Sick",
            "text": "## Sick\n\nCall in by ten.",
        }
    ]
    assert found(user, "walrus") == found(user, "\U0001f600") == found(user, "' & !(") == []


def test_the_same_file_again_does_nothing(office, admin, team):
    assert add(admin, "leave.md", LEAVE) == admin.get(f"documents/{office.leave['id']}/")
    with team.scope():
        assert not Job.objects.filter(kind="indexing").exists()


def test_a_new_version_replaces_the_old_in_one_step(model, office, admin, user):
    seen = []
    model.before = lambda: seen.append(days(user))
    add(admin, "leave.md", LATER + "".join(f"\n\n## Part {n}\n\nMore." for n in range(40)))
    index()
    assert (seen, days(user)) == ([["28"]] * 2, ["30"])


def test_a_version_that_nothing_was_given_of_is_not_kept(office, admin, superuser, installed):
    add(admin, "leave.md", "Quokkadays are over.")
    index()
    add(admin, "leave.md", LATER)
    index()
    jobs.run_due("file_removal")
    assert traces(superuser, installed, "Quokkadays") == []


def test_a_file_that_cannot_be_read_is_listed_and_stops_no_other(office, admin, user):
    for name, content in {
        "leave.md": bytes(range(256)),
        "empty.txt": " ",
        "b.txt": "Bikes",
    }.items():
        add(admin, name, content)
    index()
    listed = {d["name"]: (d["status"], d["problem"][:14]) for d in admin.all("documents/")}
    assert listed == {
        "b.txt": ("ready", ""),
        "empty.txt": ("failed", "It has no text"),
        "leave.md": ("failed", "Only Word, Exc"),
        "pay-bands.md": ("ready", ""),
    }
    assert (days(user), names_found(user, "bike")) == (["28"], ["b.txt"])
    assert "Its earlier version stays in use" in admin.page("/documents/collections/policies/")
    assert admin.get("collections/policies/progress/")["failed"] == 2


@pytest.mark.slow
def test_a_pdfs_passage_has_its_page(office, admin, user):
    add(admin, "fleet.pdf", pdf("Cars", "Bikes are serviced in March"))
    index()
    assert [(hit["document"], hit["page"]) for hit in found(user, "bikes")] == [("fleet.pdf", 2)]


def test_indexing_goes_on_after_a_crash_from_its_last_step(model, office, admin, user, travel):
    def crash_at_the_second():
        if model.texts:
            model.before = bool
            raise SystemExit

    model.texts.clear()
    model.before = crash_at_the_second
    add(admin, "long.md", "".join(f"# Part {n}\n\nText {n}.\n\n" for n in range(40)))
    with pytest.raises(SystemExit):
        index()
    assert admin.get("collections/policies/progress/")["embedded"] == 3 + 32
    assert names_found(user, "39") == ["long.md"]  # By its words, meanwhile.
    travel(minutes=1)
    index()
    assert (len(model.texts), admin.all("documents/")[1]["status"]) == (2 * 40, "ready")


def test_while_the_model_is_down_words_find_the_new_version(model, office, admin, user, travel):
    def fail():
        raise embedders.Unavailable("Its endpoint answered 503.")

    model.before = fail
    add(admin, "leave.md", LATER)
    index()
    answer = user.get("documents/search/?collection=policies&q=holiday")
    assert (days(user), answer) == (["30"], {"results": [], "by_meaning": False})
    model.before = bool
    travel(minutes=1)
    index()
    assert names_found(user, "holiday") == ["leave.md"]


def test_another_model_embeds_everything_again(model, office, user, settings):
    settings(AGENTSTATE_EMBEDDINGS="openai:second")
    assert (names_found(user, "holiday"), days(user)) == ([], ["28"])
    indexing.follow_model()
    index()
    assert names_found(user, "holiday") == ["leave.md"]


def test_a_large_collection_is_searched_by_its_index(model, office, admin, user, monkeypatch):
    monkeypatch.setattr("agentstate.documents.keywords.SAMPLE", 5)
    monkeypatch.setattr("agentstate.documents.keywords.MAX_MATCHES", 30)
    monkeypatch.setattr("agentstate.documents.ranking.NEAREST", 3)
    add(admin, "codes.md", "".join(f"# Error E{n}00\n\nRestart it.\n\n" for n in range(60)))
    index()
    assert found(user, "error E3700")[0]["heading"] == "Error E3700"
    assert names_found(user, "holiday")[0] == "leave.md"
    assert (leaks(found(user, "ZEBRA")), names_found(office.insider, "ZEBRA")[0]) == (
        [],
        "pay-bands.md",
    )


@pytest.mark.parametrize("what", ["documents/{id}/", "collections/policies/"])
def test_deleting_leaves_no_text(office, admin, superuser, installed, what):
    added = add(admin, "a.md", "Wombatrules apply.")
    index()
    assert admin.request("DELETE", what.format(**added)).status_code == 204
    jobs.run_due("file_removal")
    assert traces(superuser, installed, "wombatrul") == traces(superuser, installed, "Wombat") == []


def test_two_admins_at_once_make_one_document(team, admin):
    people = [admin, team.add("admin")]
    assert all(person.key for person in people)
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(add, people, ["a.md"] * 2, ["Version 1", "Version 2"]))
    index()
    assert [(d["version"], d["status"]) for d in admin.all("documents/")] == [(2, "ready")]
    assert len(found(admin, "version")) == 1


def test_only_an_admin_changes_documents(office, user):
    document = f"documents/{office.leave['id']}/"
    tries = [("DELETE", document), ("PUT", f"{document}readers/"), ("POST", "documents/")]
    tries += [("DELETE", "collections/policies/"), ("GET", "collections/policies/usage/")]
    assert {user.request(*tried, {}).status_code for tried in tries} == {403}
    assert "Only an admin" in user.submit("/documents/", collection="mine")


@pytest.mark.slow
def test_the_default_model_finds_a_passage_from_another_language(admin, settings):
    name = "bert:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    settings(AGENTSTATE_MULTILINGUAL_EMBEDDINGS=name)
    add(admin, "a.md", "员工每年享有二十八天带薪年假。")
    add(admin, "b.md", "Los portátiles perdidos deben notificarse en una hora.")
    index()
    embedders.embed(name, ["Load it."], timeout=300)
    assert names_found(admin, "How much vacation do I get?") == ["a.md"]
    assert names_found(admin, "I can't find my laptop") == ["b.md"]
