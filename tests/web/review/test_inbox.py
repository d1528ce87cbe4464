import html
import re

from agentstate.approvals import inbox


def test_the_soonest_deadline_comes_first_over_all_pages(user, reviewer, monkeypatch):
    monkeypatch.setattr("agentstate.web.review.inbox.PAGE", 2)
    later, soonest, soon = (user.file(deadline_seconds=s)["id"] for s in (900, 100, 500))
    assert reviewer.inbox() == [soonest, soon]
    assert reviewer.inbox(f"?after={soon}") == [later]


def test_filters_and_tabs(team, user, reviewer):
    other = team.add("user")
    wire, mail, theirs = user.file()["id"], user.file("mail")["id"], other.file()["id"]
    reviewer.decide({"id": mail}, "reject")
    assert reviewer.inbox() == reviewer.inbox("?queue=default&after=nonsense") == [wire, theirs]
    assert reviewer.inbox(f"?user={other.name}") == [theirs]
    assert reviewer.inbox("?tool=mail") == user.inbox() == []
    assert reviewer.inbox("?tab=closed&status=rejected") == [mail]
    assert user.inbox("?tab=asked") == [mail, wire]


def test_several_are_decided_at_once_and_those_that_moved_on_are_named(team, user, reviewer):
    fresh, edited, taken = (user.file() for _ in range(3))
    other = team.add("reviewer")
    other.post(f"approvals/{edited['id']}/edit/", arguments={"amount": 500})
    other.decide(taken, "reject")
    form = {"decision": "approve", "request": [f"{r['id']}:1" for r in (fresh, edited, taken)]}
    page = reviewer.browser.post("/approvals/decide/", form, follow=True).text
    assert [r["status"] for r in user.all("approvals/")] == ["approved", "pending", "rejected"]
    assert all(said in page for said in ["You approved 1.", "has changed", "already rejected by"])


def test_arguments_too_long_for_a_row_cannot_be_approved_from_it(user, reviewer):
    user.file(arguments={"note": "x" * 400, "amount": 1_000_000})
    assert "Too long to show here" in reviewer.page("/approvals/")


def test_a_reviewer_sees_the_conversation_up_to_the_request_and_no_more(user, reviewer, team):
    user.chat().say("another-chat")
    chat = user.chat()
    chat.say("first-words")
    chat.say("abandoned-branch")
    chat.fork(chat.messages()[1])
    chat.say([["refund", {"order": "1"}]])
    (request,) = reviewer.pending()
    reviewer.decide(request)
    team.work()
    chat.say("afterwards")

    for query in ("", "?before=999"):
        page = reviewer.page(f"/approvals/{request['id']}/{query}")
        assert "first-words" in page
        assert not any(hidden in page for hidden in ["another-chat", "abandoned-", "afterwards"])
    assert reviewer.browser.get(f"/chats/{chat.id}/").status_code == 404
    reads = team.add("admin").all("audit/?action=conversation.read")
    assert [read["actor"] for read in reads] == [reviewer.name] * 2


def test_a_long_conversation_is_paged(chat, reviewer, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE", 2)
    chat.say("first-words")
    chat.say([["refund", {"order": "1"}]])
    path = f"/approvals/{reviewer.pending()[0]['id']}/"
    assert "first-words" not in reviewer.page(path)
    assert "first-words" in reviewer.page(f"{path}?before=3")


def test_earlier_decisions_and_calls_of_the_same_tool_are_shown(user, reviewer, team):
    user.chat().say([["echo", {"value": "unrelated"}], ["refund", {"order": "earlier-order"}]])
    reviewer.decide(reviewer.pending()[0])
    team.work()
    user.chat().say([["refund", {"order": "2"}]])
    page = reviewer.page(f"/approvals/{reviewer.pending()[0]['id']}/")
    assert (page.count("earlier-order"), "unrelated" in page) == (2, False)


def test_reviewers_comments_are_not_shown_to_the_requester(user, reviewer):
    path = f"approvals/{user.file()['id']}/"
    reviewer.browser.post(f"/{path}", {"comment": "Looks like fraud"})
    assert "Looks like fraud" in reviewer.page(f"/{path}")
    assert "Looks like fraud" not in user.page(f"/{path}") + str(user.get(path))
    assert user.request("POST", f"{path}comments/", {"comment": "Hi"}).status_code == 403


def test_requests_are_filtered_sorted_and_grouped_by_their_arguments(user, reviewer, monkeypatch):
    monkeypatch.setattr("agentstate.web.review.inbox.PAGE", 3)
    given = [(9, "EUR"), ("10.50", "USD"), (100, "EUR"), (-5, "a, b"), ("ten", "\0")]
    nine, ten, hundred, negative, text = (
        user.file(arguments={"amount": amount, "to": {"currency": currency}})["id"]
        for amount, currency in given
    )
    other = user.file("mail", arguments={})["id"]
    assert reviewer.inbox("?argument=amount&test=at_most&value=10.5") == [nine, ten]
    assert reviewer.inbox("?argument=amount&test=at_least&value=10") == [ten, hundred]
    assert reviewer.inbox("?argument=amount&test=one_of&value=10.500,ten") == [ten, text]
    assert reviewer.inbox("?sort=amount&descending=on") == [hundred, ten, nine]
    assert reviewer.inbox(f"?sort=amount&descending=on&after={nine}") == [negative, text, other]
    assert reviewer.inbox(f"?sort=amount&after={nine}") == [ten, hundred, other]
    page = reviewer.page("/approvals/?group=/to/currency&tool=wire")
    links = re.findall(r'href="/approvals/(\?[^"]*argument[^"]*)"', html.unescape(page))
    assert "Wire: 2 requests" in page
    assert sorted(map(reviewer.inbox, links)) == sorted(
        [[nine, hundred], [ten], [negative], [text]]
    )


def test_a_filter_that_cannot_be_applied_lists_nothing(user, reviewer):
    user.file()
    query = "?argument=amount&test=at_most&value=50,00"
    assert reviewer.inbox(query) == reviewer.inbox("?sort=/~") == []
    assert "takes a number" in reviewer.page(f"/approvals/{query}")
