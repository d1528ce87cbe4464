"""In a browser: what was typed, ticked or attached stays, and the page shows what is true."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import accessibility_faults, new_chat, send

pytestmark = pytest.mark.slow

FILE = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Some notes"}
REFUND = '[["refund", {"order": "kept"}]]'


def box(page):
    return page.get_by_role("textbox", name="Message", exact=True)


def test_choosing_an_agent_keeps_the_text_the_ticks_and_the_files(browser, cluster):
    page = new_chat(browser, cluster, "counter")
    page.get_by_label("Private").check(), page.get_by_label("Temporary").check()
    page.get_by_label("Attach files").set_input_files(FILE)
    box(page).fill("Hello")

    page.get_by_role("link", name="scripted", exact=True).click()
    page.wait_for_url("**/?agent=scripted")
    page.get_by_role("button", name="Send").click()

    expect(page.locator("#transcript")).to_contain_text("You said: Hello")
    expect(page.locator("#transcript")).to_contain_text("notes.txt")
    expect(page.locator("#standing")).to_contain_text("Temporary")
    page.goto("/")
    expect(page.get_by_label("Private")).not_to_be_checked()
    expect(box(page)).to_have_value("")


def test_regenerate_keeps_what_is_in_the_box(browser, cluster):
    send(page := new_chat(browser, cluster, "scripted"), "Hello")
    expect(page.locator(".prose")).to_have_text("You said: Hello")
    box(page).fill("Half a thought")

    page.get_by_role("button", name="Regenerate").click()

    expect(page.get_by_text("2/2")).to_be_visible()
    expect(box(page)).to_have_value("Half a thought")


def test_take_back_returns_the_text_and_its_files_to_the_box(browser, cluster):
    send(page := new_chat(browser, cluster, "scripted"), REFUND)
    expect(page.locator("#tail")).to_contain_text("Waiting for a reviewer")
    page.get_by_label("Attach files").set_input_files(FILE)
    send(page, "And <another>\nthing")
    expect(box(page)).to_have_value("")
    box(page).fill("More")

    page.get_by_role("button", name="Take back").click()

    expect(box(page)).to_have_value("And <another>\nthing\n\nMore")
    expect(page.locator("#chosen")).to_contain_text("notes.txt")
    expect(page.locator(".queued")).to_have_count(0)


def test_an_edit_asks_about_a_waiting_request_which_then_shows_on_the_new_branch(browser, cluster):
    send(page := new_chat(browser, cluster, "scripted"), REFUND)
    expect(page.locator("#tail")).to_contain_text("Waiting for a reviewer")
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Edited message").fill("Never mind")
    assert accessibility_faults(page) == []

    page.get_by_label("Keep waiting").check()
    page.get_by_role("button", name="Resend").click()

    expect(page.locator("#transcript")).to_contain_text("You said: Never mind")
    expect(page.locator("#tail")).to_contain_text("Still waiting")
    assert accessibility_faults(page) == []
    page.get_by_role("button", name="Withdraw").click()
    expect(page.locator("#tail")).not_to_contain_text("Still waiting")


def test_a_hit_deep_in_a_long_message_opens_in_view(browser, cluster):
    user = cluster.api("demo-user")
    text = "\n\n".join([*["A line of filler."] * 300, "Narwhal.", *["More filler."] * 100])
    user.wait_for(user.ask("scripted", text), "completed")
    page = browser.sign_in(cluster, "demo-user")

    page.goto("/chats/?q=narwhal")
    page.locator("a[href*='/show/']").first.click()
    page.wait_for_load_state()
    page.wait_for_timeout(500)

    expect(page.locator(".message:target mark")).to_be_in_viewport()


def test_the_sidebar_scrolls_to_the_open_chat(browser, cluster):
    user = cluster.api("demo-user")
    chats = [user.write("conversations/", agent="scripted")["id"] for _ in range(18)]
    page = browser.sign_in(cluster, "demo-user", viewport={"width": 1000, "height": 500})

    page.goto(f"/chats/{chats[0]}/")

    expect(page.locator("#sidebar .chats [aria-current]")).to_be_in_viewport()


class Router:
    """Passes connections on to the product, and can forget them without closing any."""

    def __init__(self, url):
        self.target, self.open, self.forgotten = ("127.0.0.1", urlsplit(url).port), [], set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.streams = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                self.open += [near, far := socket.create_connection(self.target)]
                for ends in [(near, far), (far, near)]:
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if data.startswith(b"GET") and b"/events/" in data:
                    self.streams.append(sink)
                if source not in self.forgotten:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        for end in [self.listener, *self.open]:
            end.close()


def test_a_connection_that_dies_silently_is_noticed_and_made_again(browser, cluster):
    user, router = cluster.api("demo-user"), Router(cluster.url)
    run = user.wait_for(user.ask("scripted", "One"), "completed")
    page = browser.sign_in(cluster, "demo-user")
    page.goto(f"{router.url}/chats/{run['conversation']}/")
    user.send(run["conversation"], "Two")
    expect(page.locator(".prose")).to_have_count(2)
    page.wait_for_timeout(16_000)
    assert len(router.streams) == 1  # Heartbeats keep a quiet one.

    router.forgotten |= {*router.streams}
    user.send(run["conversation"], "Three")

    said = [f"You said: {word}" for word in ("One", "Two", "Three")]
    expect(page.locator(".prose")).to_have_text(said, timeout=30_000)
    expect(page.locator("#offline")).to_be_hidden()
    page.close(), router.close()
