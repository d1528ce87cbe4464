"""In a browser: a key or a click acts only on what the reviewer is looking at."""

import random
import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import accessibility_faults, press

pytestmark = pytest.mark.slow

REASONS = ["already paid, as agreed", "a duplicate", "xa", "r a "]


class Inbox:
    """Some requests, and a reviewer's page that lists only them."""

    def __init__(self, browser, cluster, count=4):
        self.user, tool = cluster.api("demo-user"), f"t{uuid.uuid4().hex[:8]}"
        self.filed = [
            self.user.write("approvals/", tool=tool, arguments={"n": n}) for n in range(count)
        ]
        self.page, self.url = browser.sign_in(cluster, "demo-reviewer"), f"/approvals/?tool={tool}"
        self.page.goto(self.url)
        self.boxes = self.page.locator("[data-row] [type=checkbox]")

    def press(self, *keys):
        press(self.page, *keys)

    def has_said(self, news):
        expect(self.page.locator("#notices")).to_contain_text(news)
        self.page.wait_for_load_state()

    def read(self):
        return [self.user.read(f"approvals/{request['id']}/") for request in self.filed]

    def statuses(self):
        return " ".join(request["status"] for request in self.read())


@pytest.fixture
def inbox(browser, cluster):
    return Inbox(browser, cluster)


def test_a_shortcut_shows_the_request_and_control_enter_decides_it(inbox):
    for left, reason in enumerate(REASONS):
        inbox.page.goto(inbox.url if left < 3 else f"/approvals/{inbox.filed[3]['id']}/")
        inbox.press("j", "Alt+r")
        inbox.page.keyboard.type(f"{reason}\n")
        expect(inbox.page.get_by_role("dialog")).to_contain_text(re.compile(f"N:? *{left}"))
        assert inbox.statuses().count("pending") == 4 - left
        assert left in {1, 2} or accessibility_faults(inbox.page) == []
        inbox.press("Control+Enter")
        inbox.has_said("You rejected")

    assert [
        (request["status"], request["history"][-1]["comment"].strip()) for request in inbox.read()
    ] == [("rejected", reason.strip()) for reason in REASONS]


def sentences(seed):
    """As people type them: with capitals, line breaks, corrections and Esc."""
    chance = random.Random(seed)
    words = [
        "a",
        "r",
        "x",
        "j",
        "k",
        "e",
        "c",
        "u",
        "as",
        "rejected",
        "already",
        "approve",
        "A",
        "R",
        "ja",
        "ok",
        "xa",
        "1042",
        "å",
        "®",
        ".",
        ",",
        "?",
    ]
    for _ in range(12):
        yield (
            " ".join(chance.choices(words, k=chance.randint(1, 5))),
            chance.choice(["Enter", "Enter", "Enter", "Shift+Enter", "Backspace", "Escape"]),
        )


STARTS = {
    "nothing": lambda inbox: None,
    "a row": lambda inbox: inbox.press("j"),
    "a ticked row": lambda inbox: inbox.boxes.first.check(),
    "the dialog": lambda inbox: inbox.press("j", "Alt+a"),
    "a request": lambda inbox: inbox.page.goto(f"/approvals/{inbox.filed[0]['id']}/"),
}


def test_no_ordinary_typing_decides_anything(inbox):
    posts = []
    inbox.page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url))
    # Enter may open the row in focus, which would cut the next `goto` short.
    inbox.page.route("**/approvals/*/?tool=*", lambda route: route.fulfill(status=204))
    for seed, start in enumerate(STARTS.values()):
        for sentence, last_key in sentences(seed):
            inbox.page.goto(inbox.url)
            start(inbox)
            inbox.page.keyboard.type(sentence)
            inbox.press(last_key)
            inbox.page.wait_for_timeout(50)

    assert (posts, inbox.statuses()) == ([], "pending pending pending pending")


@pytest.mark.parametrize("place", ["dialog", "selection"])
def test_a_reason_that_was_abandoned_is_sent_with_no_later_decision(inbox, place):
    if place == "dialog":
        inbox.press("j", "Alt+r")
    else:
        inbox.boxes.first.check()
        inbox.page.get_by_label("Reason").focus()
    inbox.page.keyboard.type("For the first one only")
    inbox.press("Escape")

    inbox.boxes.nth(1).check()
    inbox.press("Alt+a", "Control+Enter")

    inbox.has_said("You approved 1.")
    assert (inbox.statuses(), inbox.read()[1]["history"][-1]["comment"]) == (
        "pending approved pending pending",
        "",
    )


@pytest.mark.parametrize("opens_it", [False, True])
def test_deciding_on_the_second_page_stays_there_with_the_next_in_focus(browser, cluster, opens_it):
    inbox = Inbox(browser, cluster, 33)
    inbox.page.get_by_role("link", name="Next page").click()
    expect(inbox.boxes).to_have_count(3)
    inbox.press("j", "j")
    if opens_it:
        inbox.press("Enter")
        inbox.page.get_by_role("button", name="Approve").click()
    else:
        inbox.press("Alt+a", "Control+Enter")

    inbox.has_said("You approved")
    expect(inbox.boxes).to_have_count(2)
    expect(inbox.page.locator("[data-row]:focus-within")).to_contain_text("N: 32")


def test_back_brings_no_tick_back(inbox):
    for box in inbox.boxes.all()[:2]:
        box.check()
    inbox.page.get_by_role("button", name="Approve").click()
    inbox.has_said("You approved 2.")
    inbox.page.goto("/keys/")
    for _ in range(2):
        inbox.page.go_back()
        if inbox.url in inbox.page.url:
            expect(inbox.boxes).to_have_count(2)
            expect(inbox.page.locator("[data-row] :checked")).to_have_count(0)
            expect(inbox.page.get_by_role("button", name="Approve")).to_be_hidden()
    assert inbox.statuses() == "approved approved pending pending"


def test_a_key_acts_on_the_row_in_focus_and_not_on_a_leftover_tick(inbox):
    inbox.press("j", "Alt+x", "j", "j", "Alt+r", "Control+Enter")
    inbox.has_said("You rejected 1.")
    assert inbox.statuses() == "pending pending rejected pending"


def test_a_key_that_was_thought_better_of_leaves_no_tick(inbox):
    inbox.press("j", "Alt+r", "Escape", "j", "Alt+r", "Control+Enter")
    inbox.has_said("You rejected 1.")
    assert inbox.statuses() == "pending rejected pending pending"


def test_a_slow_answer_shows_as_work_and_takes_no_second_click(inbox):
    inbox.page.route("**/approvals/decide/*", lambda route: route.fulfill(status=204))
    inbox.press("j", "Alt+x", "j", "Alt+x")
    inbox.page.get_by_role("button", name="Approve").click()
    expect(inbox.page.locator(".selection[inert]")).to_contain_text("Working on 2")
    inbox.boxes.nth(2).check()
    expect(inbox.page.locator(".selection:not([inert])")).to_contain_text("3 selected")


def test_after_a_decision_the_next_request_has_the_focus(inbox):
    inbox.press("j", "j", "Alt+a", "Control+Enter")
    inbox.has_said("You approved 1.")
    expect(inbox.page.locator("[data-row]:focus-within")).to_contain_text("N: 2")


def test_the_reason_box_fits_a_phone_and_a_form_takes_one_click_of_two(inbox):
    inbox.page.set_viewport_size({"width": 360, "height": 740})
    inbox.boxes.first.check()
    box = inbox.page.get_by_label("Reason")
    for reason in ("", "The order was refunded last week already, by another colleague, in full."):
        box.fill(reason)
        expect(box).to_be_in_viewport(ratio=1)
        assert box.evaluate("box => box.scrollHeight <= box.clientHeight && box.clientWidth > 280")

    sent = []
    inbox.page.goto("/keys/")
    inbox.page.route("**/keys/", lambda route: (sent.append(1), route.fulfill(status=204)))
    inbox.page.get_by_label("What it is for").fill("CI")
    for _ in range(2):
        inbox.page.get_by_role("button", name="Create a key").click()
    inbox.page.goto("/memory/")
    assert sent == [1]
