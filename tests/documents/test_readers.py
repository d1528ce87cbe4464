"""A document reaches only its readers, by every way in and through every other feature."""

import io
import zipfile
from datetime import timedelta

import pytest
from django.db import ProgrammingError

from agentstate import Agent, Call, Documents, Reply, ToolContext, record_tools, tool
from agentstate.accounts import scope
from agentstate.core import database, terms
from agentstate.documents import search
from agentstate.documents.models import Audience, Document
from agentstate.runtime.control import verification
from agentstate.runtime.frontends import copies
from tests.support.agents import refund
from tests.support.documents import SALARIES, add, found, index, leaks, names_found, quote
from tests.support.people import Chat, Team, take_in
from tests.support.schema import tables

SALARY = "Which account pays a senior's salary?"
READ = [["read_policies", {"document": "pay-bands.md"}]]


def test_postgresql_hides_every_row_of_it_from_an_outsider(office, superuser):
    def seen_by(person):
        with scope.of_member(person.member):
            terms.search_for(terms.EVERYTHING)
            ours = [table for table in tables(superuser) if table.startswith("documents_")]
            return {table: database.fetch_all(f"SELECT t::text FROM {table} t") for table in ours}

    office.ask(office.insider, SALARY)
    inside, outside = seen_by(office.insider), seen_by(office.outsider)
    more = {table[10:] for table in inside if len(inside[table]) == len(outside[table]) + 1}
    assert more == {"document", "version", "passage", "signsentry", "keywordsentry"}
    assert (leaks(outside), bool(leaks(inside))) == ([], True)
    assert not any(seen_by(Team().add("admin")).values())


def test_a_search_that_forgets_its_filter_finds_no_more(office, team):
    with team.scope():
        every_audience = [*Audience.objects.values_list("pk", flat=True)]
    assert search.find(office.outsider.member, "policies", SALARY, 5, every_audience).passages == []


def test_a_member_cannot_write_what_they_may_read(office, user):
    with scope.of_member(user.member):
        assert (Document.objects.count(), Document.objects.update(name="x")) == (1, 0)
    with pytest.raises(ProgrammingError, match="row-level"), scope.of_member(user.member):
        Audience.objects.create(
            organisation=user.team.organisation, all_members=True, all_customers=True
        )


def test_an_outsider_finds_no_trace_by_api_page_or_agent(office, admin):
    outsider, document = office.outsider, office.salaries["id"]
    assert names_found(office.insider, SALARY) == ["pay-bands.md"]
    assert found(outsider, SALARY) == found(admin, SALARY) == []
    assert leaks([outsider.all("documents/"), office.ask(outsider, SALARY).messages()]) == []
    for path in ("", "collections/policies/", "collections/policies/search/?q=salary"):
        assert leaks(outsider.page(f"/documents/{path}")) == []
    assert "1 document<" in outsider.page("/documents/")
    for path in (f"/documents/{document}/", f"/documents/{document}/versions/1/"):
        assert (
            outsider.browser.get(path).status_code,
            office.insider.browser.get(path).status_code,
        ) == (404, 200)
    assert outsider.request("GET", f"documents/{document}/file/").status_code == 404
    (hidden,) = office.ask(outsider, READ).results()
    (absent,) = office.ask(outsider, [["read_policies", {"document": "x.md"}]]).results()
    assert hidden == ("failed", absent[1].replace("x.md", "pay-bands.md"))


def test_a_closed_collection_answers_as_one_that_is_not_there(office, admin, user):
    def answer(name):
        response = user.request("GET", f"documents/search/?collection={name}&q=leave")
        return response.status_code, response.text.replace(name, "")

    admin.put("collections/policies/readers/", holders=["hr"])
    assert (answer("policies"), user.all("collections/")) == (answer("nothing"), [])
    assert names_found(office.insider, "leave")[0] == "leave.md"
    admin.put(f"documents/{office.leave['id']}/readers/", holders=[user.name])
    assert (names_found(user, "leave")[0], names_found(office.insider, "leave")) == ("leave.md", [])
    admin.put(f"documents/{office.leave['id']}/readers/", follows_collection=True)
    assert answer("policies")[0] == 400


def test_a_revoked_right_acts_at_once_and_memory_does_not_bring_it_back(office):
    chat = office.ask(office.insider, SALARY)
    source = chat.messages()[-1]["sources"][0]["url"]
    office.revoke()
    assert (chat.say(SALARY)["status"], chat.contents()[-1]) == ("completed", "Nothing.")
    assert leaks(office.insider.recall("senior salary account")) == []
    assert "not open to you" in office.insider.page(source)


def test_customers_get_only_what_is_opened_to_them(office, admin, team):
    customer, other = team.customer("one"), team.customer("two")
    assert (
        customer.request("GET", "documents/search/?collection=policies&q=leave").status_code == 400
    )
    assert "28" not in office.ask(customer, "annual leave").contents()[-1]
    admin.put(f"documents/{office.leave['id']}/readers/", all_customers=True)
    admin.put(f"documents/{office.salaries['id']}/readers/", holders=[other.name])
    *_, result, reply = office.ask(customer, "annual leave, or a senior's salary").messages()
    assert (result["content"], {s["document"] for s in reply["sources"]}) == ("", {"leave.md"})
    assert names_found(other, SALARY) == ["pay-bands.md"]


def test_wider_readers_never_see_the_version_that_was_not_for_them(office, admin, team):
    first = office.ask(office.insider, SALARY)
    add(admin, "pay-bands.md", "A salary is paid monthly.", holders=["hr", office.outsider.name])
    assert found(office.outsider, "salary") == []
    index()
    assert [hit["version"] for hit in found(office.outsider, "salary")] == [2]
    old = f"/documents/{office.salaries['id']}/versions/1/"
    assert (office.outsider.browser.get(old).status_code, admin.browser.get(old).status_code) == (
        404,
        200,
    )
    assert share(first, office.outsider.name).status_code == 409


def test_a_new_version_keeps_its_readers_and_fewer_readers_act_at_once(office, admin):
    add(admin, "pay-bands.md", f"{SALARIES} Again.")
    add(admin, "leave.md", "Changed.", holders=["hr"])
    assert found(office.outsider, "annual leave") == []
    index()
    assert found(office.outsider, SALARY) == []


def share(chat, holder, **more):
    body = {"holder": holder, "right": "take_part", **more}
    return chat.person.request("POST", f"{chat.path}shares/", body)


class TestSharing:
    def test_a_shared_chat_uses_only_what_all_its_readers_may_read(self, office, team):
        for holder, is_found in [(office.outsider.name, False), ("hr", True)]:
            chat = office.insider.chat("desk")
            assert share(chat, holder).status_code == 200
            chat.say(SALARY), chat.say(READ)
            assert ("ZEBRA" in str(chat.messages())) == is_found
        theirs = office.outsider.chat("desk")
        assert share(theirs, office.insider.name).status_code == 200
        theirs.seen_by(office.insider).say(SALARY)
        assert leaks(theirs.messages()) == []

    def test_a_group_counts_as_a_whole_since_others_may_join_it(self, office, team):
        team.group("project", office.insider)
        share(chat := office.insider.chat("desk"), "project")
        chat.say(SALARY), chat.say("annual leave")
        assert (leaks(chat.messages()), "28 days" in chat.contents()[-1]) == ([], True)

    def test_a_share_during_the_search_counts(self, office, monkeypatch):
        chat, find = office.insider.chat("desk"), search.find

        def find_then_share(*arguments, **options):
            results = find(*arguments, **options)
            assert results.passages
            assert share(chat, office.outsider.name).status_code == 200
            return results

        monkeypatch.setattr(search, "find", find_then_share)
        chat.say(SALARY)
        assert chat.contents()[-1] == "Nothing."

    def test_the_api_refuses_a_chat_that_has_quoted_more_until_told(self, office):
        chat = office.ask(office.insider, SALARY)
        refusal = share(chat, office.outsider.name)
        assert (refusal.status_code, "pay-bands.md" in refusal.json()["detail"]) == (409, True)
        assert office.outsider.chats() == []
        assert share(chat, "hr").status_code == 200
        assert share(chat, office.outsider.name, despite_documents=True).status_code == 200
        page = office.outsider.page(chat.messages()[-1]["sources"][0]["url"])
        assert ("ZEBRA" in page, "Open the document" in page) == (True, False)

    def test_the_page_warns_again_if_the_chat_has_quoted_more_since(self, office, admin):
        chat, form = (
            office.ask(office.insider, SALARY),
            {"holder": office.outsider.name, "right": "read"},
        )
        path, named = f"/chats/{chat.id}/share/", ["pay-bands.md"]
        assert "Nothing is shared yet" in office.insider.submit(path, **form)
        add(admin, "bonus.md", "Bonuses are rare.", holders=["hr"])
        index()
        chat.say("bonuses")
        assert "Nothing is shared yet" in office.insider.submit(path, **form, despite=named)
        assert "Saved." in office.insider.submit(path, **form, despite=[*named, "bonus.md"])

    def test_the_warning_outlasts_a_copy_an_export_and_the_document(self, office, admin, team):
        chat = office.ask(office.insider, SALARY)
        with team.scope():
            made = copies.copy(office.insider.member.conversations.get(), by=office.insider.member)
        exported = chat.download("export/")
        office.insider.request("DELETE", chat.path)
        take_in(office.insider, exported)
        admin.request("DELETE", f"documents/{office.salaries['id']}/")
        chats = office.insider.chats()
        assert str(made.pk) in [chat.id for chat in chats]
        assert [share(chat, office.outsider.name).status_code for chat in chats] == [409, 409]
        assert leaks(office.insider.recall("senior salary account")) == []


class TestOtherFeatures:
    @pytest.fixture
    def refunding(self, office, load):
        def step(turn):
            if turn.last.from_documents:
                return Reply(quote(turn), [Call("refund", {"order": "7741"})])
            return quote(turn)

        load(Agent("desk", step=step, tools=[Documents("policies"), refund]))
        return office.ask(office.insider, SALARY)

    def test_a_reviewer_outside_the_group_gets_the_action_and_not_the_text(
        self, reviewer, refunding
    ):
        (request,) = reviewer.pending()
        path, shown = f"/approvals/{request['id']}/", reviewer.get(f"approvals/{request['id']}/")
        page = reviewer.page(path)
        assert leaks([page, shown, reviewer.page("/approvals/")]) == []
        assert ("Which account pays" in page, "later messages are not shown" in page) == (
            True,
            True,
        )
        assert [(s["from"], s["document"]) for s in shown["sources"][:1]] == [("file", None)]
        assert reviewer.browser.get(f"{path}passage/?argument=/order").status_code == 403

    def test_a_reviewer_in_the_group_sees_which_document_a_value_is_from(
        self, office, team, reviewer, refunding
    ):
        with team.scope():
            office.hr.user_set.add(reviewer.member)
        (request,) = reviewer.pending()
        source, _ = reviewer.get(f"approvals/{request['id']}/")["sources"]
        assert (source["from"], source["document"]) == ("file", "pay-bands.md")
        page = reviewer.page(path := f"/approvals/{request['id']}/")
        assert ("ZEBRA" in page, "one of the organisation\u2019s documents" in page) == (True, True)
        passage = reviewer.page(f"{path}passage/?argument=/order")
        assert ("In the document pay-bands.md" in passage, "<mark>7741" in passage) == (True, True)

    def test_the_record_verifies_until_a_searchs_result_names_another_document(
        self, office, team, load, superuser
    ):
        def delegate(turn):
            return Call("finder", {"task": SALARY}) if turn.last.role == "user" else "Done."

        def problem():
            return verification.verify(team.organisation.pk, by=None).problem

        finder = Agent("finder", step=quote, tools=[Documents("policies")])
        load(Agent("chief", step=delegate, tools=[finder]))
        assert office.insider.chat("chief").say("Find out")["status"] == "completed"
        assert not problem()
        with superuser.transaction():
            superuser.execute("SET LOCAL session_replication_role = replica")
            superuser.execute(
                "UPDATE conversations_checkpoint SET payload = "
                "replace(payload::text, 'pay-bands', 'other')::json WHERE organisation_id = %s",
                [team.organisation.pk],
            )
        assert "altered in checkpoint" in problem()

    def test_the_audit_record_says_who_got_which_passage_without_its_text(self, office, team, load):
        load(Agent("chief", step=quote, tools=[office.agent]))
        (chat := office.insider.chat("chief")).say([["desk", {"task": SALARY}]])
        found(office.insider, SALARY)
        assert chat.messages()[-1]["sources"][0]["document"] == "pay-bands.md"
        events = team.add("auditor").all("audit/")
        given = [
            e
            for e in events
            if '"version":1,"passage":1' in str(e).replace("'", '"').replace(" ", "")
        ]
        assert sorted((e["action"], e["user"]) for e in given) == [
            ("documents.searched", office.insider.name),
            ("tool.called", office.insider.name),
        ]
        assert "ZEBRA" not in str(events)

    def test_an_agent_keeps_no_memory_of_it(self, office, load):
        @tool(effect="transactional")
        def note(ctx: ToolContext, subject: str) -> str:
            return ctx.memory.remember("The account is ZEBRA-7741", subject=subject).text

        load(Agent("desk", step=quote, tools=[Documents("policies"), note]))
        calls = [["note", {"subject": subject}] for subject in ("agent", "user")]
        for question, outcomes in [(SALARY, ["failed"] * 2), ("leave", ["failed", "succeeded"])]:
            (chat := office.ask(office.insider, question)).say(calls)
            assert [outcome for outcome, _ in chat.results()[1:]] == outcomes

    def test_neither_the_cache_nor_the_track_record_gives_it_again(self, office, load):
        policies = Documents("policies")

        @tool(effect="read", cache=timedelta(hours=1))
        def look_up(ctx: ToolContext) -> str:
            return str(policies.search(ctx, SALARY))

        load(Agent("desk", step=quote, tools=[policies, look_up, *record_tools]))
        assert leaks(office.ask(office.insider, [["look_up"]]).messages())
        office.ask(office.insider, SALARY)
        office.revoke()
        recent = ["check_recent_call", {"tool": "search_policies", "arguments": {"query": SALARY}}]
        chat = office.ask(office.insider, [["look_up"], recent])
        assert ([outcome for outcome, _ in chat.results()], leaks(chat.messages())) == (
            ["succeeded"] * 2,
            [],
        )

    def test_a_download_has_the_sources_and_erasure_leaves_only_counts(self, office, admin, team):
        chat = office.ask(office.insider, SALARY)
        data = zipfile.ZipFile(io.BytesIO(office.insider.download("members/me/data/")))
        assert b'"citations":[{"number":1' in data.read("conversations.json")
        assert b"[1] pay-bands.md" in Chat(office.insider, chat.id).download("export/?form=md")
        admin.post(f"members/{office.insider.name}/erasure/")
        assert admin.get("collections/policies/usage/")["documents"][0]["cited"] == 1
        with team.scope():
            assert database.fetch_all("SELECT conversation_id FROM documents_retrieval") == [
                (None,)
            ]
