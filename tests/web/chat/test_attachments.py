"""In a browser: the files that go with a message."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import new_chat, only_in_chromium, send

pytestmark = pytest.mark.slow

GIVE = """([how, name, size]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(size).fill(97)], name));
  const given = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
  const event = how === "drop" ? new DragEvent(how, given) : new ClipboardEvent(how, given);
  Object.defineProperty(event, "clipboardData", { value: data }); // Firefox takes none above.
  document.querySelector("textarea").dispatchEvent(event);
}"""


def pick(page, name, size=1):
    file = {"name": name, "mimeType": "text/plain", "buffer": b"a" * size}
    page.get_by_label("Attach files").set_input_files(file)


def test_files_are_picked_dropped_pasted_and_removed(browser, cluster):
    page = new_chat(browser, cluster, "scripted")
    for name in ("a.txt", "b.txt"):
        pick(page, name)
    page.evaluate(GIVE, ["drop", "c.txt", 1])
    page.evaluate(GIVE, ["paste", "d.txt", 1])
    page.evaluate(GIVE, ["drop", "huge.txt", 50 * 2**20 + 1])
    expect(page.locator("#notices")).to_have_text("huge.txt is larger than 50 MiB.")
    page.get_by_role("button", name="Remove b.txt").click()
    expect(page.locator("#chosen .clip")).to_have_text(["a.txt", "c.txt", "d.txt"])
    send(page, "Look")
    expect(page.locator(".file a")).to_have_text(["a.txt", "c.txt", "d.txt"])


@only_in_chromium
def test_a_slow_upload_shows_its_progress_and_can_be_cancelled(browser, cluster):
    page = new_chat(browser, cluster, "scripted")
    send(page, "One")
    expect(page.locator(".prose")).to_have_text(["You said: One"])
    network = page.context.new_cdp_session(page)
    line = {"offline": False, "latency": 0, "downloadThroughput": -1}
    network.send("Network.enable")
    network.send("Network.emulateNetworkConditions", line | {"uploadThroughput": 50_000})
    pick(page, "big.txt", 10**6)
    send(page, "Look")
    expect(page.get_by_role("progressbar", name="Upload")).to_have_attribute(
        "value", re.compile(r"^0\.\d")
    )
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#sending")).to_be_hidden()
    expect(page.locator("#notices")).to_be_empty()

    network.send("Network.emulateNetworkConditions", line | {"uploadThroughput": -1})
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".file a")).to_have_text(["big.txt"])
    expect(page.locator(".bubble")).to_have_text(["One", "Look"])
    expect(page.locator("#chosen li")).to_have_count(0)
