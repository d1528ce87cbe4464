import json
import threading

import pytest
from playwright.sync_api import expect

from tests.support import exports
from tests.support.browser import IS_FIREFOX, new_chat, only_in_chromium, press, send, sign_in
from tests.support.cluster import eventually
from tests.support.provider import Says

pytestmark = pytest.mark.slow

RECORD_DRAFTS = """
  window.drafts = [];
  const record = ({ detail }) => drafts.push({ sent: detail.message.data });
  addEventListener("htmx:before:sse:message", record, true);
  addEventListener("htmx:after:sse:message", () => {
    drafts.at(-1).shown = [...document.querySelectorAll("#draft li")].map((li) => li.textContent);
  });
"""


@pytest.mark.long
def test_a_reload_and_a_dropped_connection_in_mid_answer_lose_and_repeat_nothing(
    browser, cluster, provider
):
    first, second = threading.Event(), threading.Event()
    calls = [("a", "echo", {"value": "pong"})]
    provider.script += [Says("Alpha.Omega.", calls, hold=first), Says("Gamma.Delta.", hold=second)]
    page = new_chat(browser, cluster, "modelled")
    send(page, "Hello")
    expect(page.locator("#draft")).to_have_text("Alpha.")
    page.reload()
    expect(page.locator("#draft")).to_have_text("Alpha.")
    first.set()
    expect(page.locator("#draft")).to_have_text("Gamma.")
    held = "SELECT FROM pg_stat_activity WHERE usename = 'agentstate' AND state <> 'idle'"
    assert min(len(cluster.sql(held)) for _ in range(5)) == 0

    (web,) = cluster.processes("processes", " web")
    web.kill()
    second.set()
    expect(page.locator(".message .bubble, .message .prose, .message summary strong")).to_have_text(
        ["Hello", "Alpha.Omega.", "Echo", "Gamma.Delta."]
    )
    expect(page.locator("#draft")).to_be_empty()


@pytest.mark.long
def test_stop_keeps_the_half_answer_and_the_run_can_go_on(browser, cluster, provider):
    provider.script += [Says("Alpha.Omega.", hold=(hold := threading.Event())), Says("Afresh.")]
    provider.titles += [Says("Greek letters")] * 3  # An earlier test's chat may still ask for one.
    page = new_chat(browser, cluster, "modelled")
    send(page, "Hello")
    expect(page.locator("#draft")).to_have_text("Alpha.")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".message.stopped")).to_contain_text("Alpha. Stopped before its end")
    expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    page.reload()
    page.get_by_role("button", name="Go on").click()
    expect(page.locator(".prose")).to_have_text(["Alpha.", "Afresh."])
    hold.set()

    expect(page).to_have_title("Greek letters · agentstate")
    expect(page.locator("h1, #sidebar [aria-current]")).to_have_text(["Greek letters"] * 2)


def test_a_stream_that_is_slow_to_answer_shows_nothing_twice(browser, cluster):
    user, page, held = cluster.api("demo-user"), browser.sign_in(cluster, "demo-user"), []
    user.wait_for(run := user.ask("scripted", "One"), "completed")
    page.route("**/events/*", lambda route: held.append(route))
    page.clock.install()
    page.goto(f"/chats/{run['conversation']}/")
    eventually(lambda: page.clock.run_for(100) or held)
    page.clock.run_for(7000)
    page.unroute("**/events/*")  # It lets what it holds go on.
    for words in ("Two", "Three"):
        send(page, words)
        expect(page.locator(".prose").last).to_have_text(f"You said: {words}")
    expect(page.locator(".bubble")).to_have_text(["One", "Two", "Three"])


@pytest.mark.parametrize("script", ["hx-sse*", "chat.js"])
def test_the_page_and_its_stream_wait_for_a_script_that_is_slow_to_arrive(browser, cluster, script):
    user, page, held = cluster.api("demo-user"), browser.sign_in(cluster, "demo-user"), []
    user.wait_for(run := user.ask("scripted", "One"), "completed")
    streams = []
    page.on("request", lambda request: "/events/" in request.url and streams.append(request))
    page.route(f"**/{script}", lambda route: held.append(route))
    page.goto(f"/chats/{run['conversation']}/", wait_until="commit")
    page.wait_for_function("() => window.htmx && document.readyState === 'interactive'", polling=20)
    page.wait_for_timeout(300)
    assert streams == []  # Nothing listens yet, so its first events would be missed.
    if not IS_FIREFOX:  # Nor would a button work. But Firefox paints without waiting for a module.
        assert page.evaluate("performance.getEntriesByType('paint')") == []
    held.pop().continue_()
    user.send(run["conversation"], "Two")
    expect(page.locator(".prose").last).to_have_text("You said: Two")


def test_a_button_in_the_chat_takes_one_press_unless_that_fails(browser, cluster):
    user, page, held = cluster.api("demo-user"), browser.sign_in(cluster, "demo-user"), []
    user.wait_for(run := user.ask("scripted", '[["refund", {"order": "withdrawn"}]]'), "waiting")
    page.goto(f"/chats/{run['conversation']}/")
    page.route("**/withdraw/", lambda route: held.append(route))
    withdraw = page.get_by_role("button", name="Withdraw")
    withdraw.dblclick()
    queued = user.send(run["conversation"], "And then?")  # The stream draws the button anew.
    expect(page.locator(f"#run-{queued['id']}")).to_be_visible()
    withdraw.click()
    held.pop().abort()
    expect(page.locator("#notices")).to_contain_text("cannot be reached")
    page.evaluate("fetch('/static/logo.svg')")  # By now, a click that waited its turn is sent.
    assert held == []
    page.unroute("**/withdraw/")
    withdraw.click()
    expect(page.locator(".prose").last).to_have_text("You said: And then?")


def test_a_button_that_has_worked_rests_until_the_stream_takes_it_away(browser, cluster):
    user, page = cluster.api("demo-user"), browser.sign_in(cluster, "demo-user")
    user.wait_for(run := user.ask("scripted", '[["refund", {"order": "rested"}]]'), "waiting")
    page.route("**/events/*", lambda route: None)
    page.goto(f"/chats/{run['conversation']}/")
    page.get_by_role("button", name="Withdraw").click()
    user.wait_for(run, "completed")
    expect(page.locator("#tail [inert]")).to_have_text("Withdraw")


def test_a_growing_draft_is_sent_only_where_it_has_changed(browser, cluster):
    page = new_chat(browser, cluster, "dictating")
    page.add_init_script(RECORD_DRAFTS)
    send(page, "30")
    expect(page.locator(".message li")).to_have_count(30)
    drafts = [draft for draft in page.evaluate("drafts") if draft["shown"]]
    assert all(
        draft["shown"] == [f"Line {n}" for n in range(len(draft["shown"]))] for draft in drafts
    )
    assert len(drafts[-1]["shown"]) > 5 > min(draft["sent"].count("Line") for draft in drafts[-3:])


@only_in_chromium
def test_a_reply_and_its_code_are_copied_as_they_were_written(browser, cluster, provider):
    code = 'if a < "b":\n\tprint($x$)'
    provider.script.append(Says(reply := f"So $x^2$ is **it**:\n\n```python\n{code}\n```"))
    page = new_chat(browser, cluster, "modelled", permissions=["clipboard-read", "clipboard-write"])
    send(page, "Hello")
    expect(page.locator(".message math")).to_be_visible()
    for place, copied in [(".message .code", code), (".assistant .actions", reply)]:
        page.locator(place).get_by_role("button", name="Copy").click()
        expect(page.locator(place)).to_contain_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == copied


@only_in_chromium
def test_a_send_whose_answer_is_lost_keeps_the_text_and_is_not_doubled(browser, cluster):
    page = new_chat(browser, cluster, "scripted")
    send(page, "One")
    expect(page.locator(".prose")).to_have_text(["You said: One"])
    page.route("**/send/*", lambda route: (route.fetch(), route.abort()), times=1)
    send(page, "Two")
    expect(page.locator("#notices")).to_contain_text("cannot be reached")
    box = page.get_by_role("textbox", name="Message")
    expect(box).to_have_value("Two")

    page.get_by_role("button", name="Send").dblclick()
    expect(box).to_have_value("")
    send(page, "Three")
    expect(page.locator(".prose").last).to_have_text("You said: Three")
    expect(page.locator(".bubble")).to_have_text(["One", "Two", "Three"])


def test_markup_in_a_streamed_message_stays_text(browser, cluster):
    page, requested = new_chat(browser, cluster, "scripted"), []
    page.on("request", lambda request: requested.append(request.url))
    send(page, "Hello")
    expect(page.locator(".prose")).to_have_count(1)
    hostile = f"</hx-partial><script>x()</script>\n\ndata: x ![a]({cluster.url}/leak.png) שלום"
    send(page, hostile)
    expect(page.locator(".bubble").last).to_have_text(hostile)
    expect(page.locator(".prose").last).to_contain_text("<script>x()</script>")
    assert not any("leak" in url for url in requested)


def test_earlier_messages_load_on_request_and_move_nothing(browser, cluster):
    user = cluster.api("demo-user")
    user.wait_for(run := user.ask("counter", "100"), "completed")
    page = browser.sign_in(cluster, "demo-user")
    page.goto(f"/chats/{run['conversation']}/")
    expect(page.locator(".prose").last).to_be_in_viewport()
    expect(page.locator(".prose")).to_have_count(60)
    page.locator("#scroller").evaluate("scroller => scroller.scrollTo(0, 0)")
    before = (first := page.locator("#message-42")).bounding_box()["y"]
    page.get_by_role("button", name="Earlier messages").click()
    expect(page.locator(".prose")).to_have_text([str(n) for n in range(1, 101)])
    assert first.bounding_box()["y"] == pytest.approx(before, abs=2)
    page.get_by_role("button", name="Scroll to the end").click()
    expect(page.locator(".prose").last).to_be_in_viewport()
    page.locator("#scroller").evaluate("scroller => scroller.scrollTo(0, 0)")
    send(page, "30")
    expect(page.locator(".prose", has_text="130")).to_be_in_viewport()


@pytest.mark.long
def test_a_reviewer_works_the_live_inbox_from_the_keyboard(browser, cluster):
    user, page = cluster.api("demo-user"), browser.sign_in(cluster, "demo-senior-1")
    page.goto("/approvals/?tool=keys")
    filed = [user.write("approvals/", tool="keys", arguments={"n": n}) for n in range(3)]
    expect(page.locator("[data-row]")).to_have_count(3)
    press(page, "j", "Alt+x", "j", "Alt+x")
    before = page.locator("#waiting").inner_text()
    filed.append(user.write("approvals/", tool="keys", arguments={"n": 3}))
    expect(page.locator("#waiting")).to_have_text(str(int(before) + 1))
    expect(page.locator("[data-row]")).to_have_count(3)  # The list holds still under a selection.
    press(page, "Alt+a", "Control+Enter")
    expect(page.locator("#notices")).to_have_text("You approved 2.")

    expect(page.locator("[data-row] a").first).to_be_focused()
    press(page, "Enter")
    expect(page.get_by_role("heading", name="The action")).to_be_visible()
    press(page, "Alt+r", "N", "o", "Control+Enter")
    expect(page.locator("#notices")).to_contain_text("You rejected keys")
    expect(page.locator("[data-row] a")).to_be_focused()
    found = [user.read(f"approvals/{request['id']}/") for request in filed]
    assert [request["status"] for request in found] == [
        "approved",
        "approved",
        "rejected",
        "pending",
    ]
    assert found[2]["history"][-1]["comment"] == "No"


@pytest.mark.long
def test_editing_regenerating_and_stepping_between_versions(browser, cluster):
    page = new_chat(browser, cluster, "scripted")
    send(page, "One")
    expect(page.locator(".prose")).to_have_text(["You said: One"])
    expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    press(page, "ArrowUp")
    expect(page.get_by_label("Edited message")).to_be_focused()
    press(page, "Escape")
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Edited message").fill("Un")
    press(page, "Enter")
    expect(page.locator(".prose")).to_have_text(["You said: Un"])
    page.get_by_role("button", name="Regenerate").click()
    expect(page.locator(".siblings")).to_have_text(["2/2", "2/2"])
    page.get_by_role("button", name="Previous version").first.click()
    expect(page.locator(".prose")).to_have_text(["You said: One"])

    chat = page.url
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(chat.split("?")[0] + "tree/")
    page.get_by_text("Name", exact=True).first.click()
    expect(page.get_by_label("Name of branch 1")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(chat)

    page.get_by_label("More").click()
    page.get_by_role("button", name="Pin").click()
    expect(page.locator("#sidebar")).to_contain_text("Pinned")
    press(page, "Control+k")
    expect(page.get_by_role("heading", name="Search")).to_be_visible()
    page.get_by_label("Menu of this chat").first.click()
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#notices")).to_have_text("Deleted.")
    expect(page.get_by_role("heading", name="Search")).to_be_visible()
    expect(page.locator("#sidebar")).not_to_contain_text("Pinned")


def test_a_file_goes_with_a_message_and_an_import_scrolls_in_endlessly(browser, cluster, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2")
    page = new_chat(browser, cluster, "scripted")
    page.get_by_label("Attach files").set_input_files(tmp_path / "a.csv")
    send(page, "Look")
    expect(page.locator(".file th")).to_have_text(["x", "y"])

    many = [exports.openai(f"Old {n}", created=10**9 + n) for n in range(70)]
    (tmp_path / "old.json").write_text(json.dumps(many))
    page.get_by_role("link", name="Your data").click()
    page.get_by_label("File").set_input_files(tmp_path / "old.json")
    page.get_by_role("button", name="Import").click()
    page.get_by_role("link", name="See your chats").click()
    for listing in ("main", "#sidebar"):
        oldest = page.locator(listing).get_by_role("link", name="Old 0", exact=True)
        last = page.locator(f"{listing} li").last
        eventually(lambda: last.evaluate("row => row.scrollIntoView()") or oldest.count())  # noqa: B023


@pytest.mark.long
def test_a_shared_chat_names_its_authors_and_follows_each_change_of_rights(browser, cluster):
    user = cluster.api("demo-user")
    run = user.ask("scripted", "One")
    shares = f"conversations/{run['conversation']}/shares/"
    owners, page = (browser.sign_in(cluster, name) for name in ("demo-user", "demo-reviewer"))
    owners.goto(f"/chats/{run['conversation']}/")
    expect(owners.locator(".user .caption")).to_be_hidden()
    user.write(shares, holder="demo-reviewer", right="read")
    page.goto(owners.url)
    expect(page.locator("#standing")).to_contain_text("to read")

    user.write(shares, holder="demo-reviewer", right="take_part")
    expect(page.locator("#composer")).to_be_visible()
    page.wait_for_load_state()
    send(page, "Two")
    for tab in (page, owners):
        expect(tab.locator("#transcript .caption:visible")).to_have_text(
            ["demo-user", "demo-reviewer"]
        )
    user.write(shares, holder="demo-reviewer", right="read")
    expect(page.locator("#composer")).to_have_count(0)
    user.write(shares, holder="demo-reviewer", right=None)
    expect(page.get_by_role("heading", name="Not found")).to_be_visible(timeout=8000)


@pytest.mark.parametrize("how", ["signs out", "runs out"])
def test_an_unsent_draft_is_not_shown_to_the_next_person(browser, cluster, how):
    page = browser.sign_in(cluster, "demo-user")
    box = page.get_by_role("textbox", name="Message")
    box.fill("My secret plan")
    page.get_by_label("Private").check()
    page.reload()
    expect(box).to_have_value("My secret plan")
    expect(page.get_by_label("Private")).to_be_checked()

    if how == "signs out":
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Password")).to_be_visible()
        assert "secret" not in page.evaluate("JSON.stringify(sessionStorage)")
        page.go_back()
        expect(page.get_by_label("Password")).to_be_visible()
    else:
        page.context.clear_cookies()
    sign_in(page, cluster, "demo-reviewer")
    page.get_by_role("link", name="New chat").click()
    page.wait_for_load_state()  # Until the scripts have run, the box is empty whatever is kept.
    expect(box).to_have_value("")
    assert "secret" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_a_reply_is_unread_only_if_it_comes_while_its_chat_is_closed(browser, cluster, provider):
    provider.script += [Says("Seen."), Says("Alpha.Omega.", hold=(hold := threading.Event()))]
    page = new_chat(browser, cluster, "modelled")
    send(page, "Hello")
    expect(page.locator(".prose")).to_have_text("Seen.")
    chat = page.url.split("/")[4]

    def is_unread():
        return chat in page.request.get("/chats/unread/").json()["chats"]

    eventually(lambda: not is_unread())
    send(page, "More")
    expect(page.locator("#draft")).to_have_text("Alpha.")
    page.goto("/memory/")
    expect(mark := page.locator(f".unread[data-chat='{chat}']")).to_be_hidden()
    hold.set()
    eventually(is_unread)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#unread")).to_be_visible()
    mark.click()
    eventually(lambda: not is_unread())


@only_in_chromium
def test_enter_sends_on_a_desktop_with_no_mouse_but_not_on_a_phone(browser, cluster):
    phone = new_chat(browser, cluster, "scripted", is_mobile=True, has_touch=True)
    send(phone, "One")
    expect(phone.get_by_role("textbox", name="Message")).to_have_value("One\n")

    desktop = new_chat(browser, cluster, "scripted")
    desktop.evaluate("() => { window.matchMedia = () => ({ matches: false }); }")
    send(desktop, "Two")
    expect(desktop.locator(".prose")).to_have_text(["You said: Two"])
