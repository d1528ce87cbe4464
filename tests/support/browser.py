"""Chromium, or with TEST_BROWSER=firefox Firefox, with a separate session for each person."""

import os
import shutil
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

IS_FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
only_in_chromium = pytest.mark.skipif(IS_FIREFOX, reason="Playwright cannot do this in Firefox.")

expect.set_options(timeout=20_000)


class Browser:
    def __init__(self):
        self.problems = []  # Script errors, and whatever the content security policy stopped.

    def __enter__(self):
        self.playwright = sync_playwright().start()
        self.browser = self._launch()
        return self

    def _launch(self):
        if IS_FIREFOX:  # Mozilla's own build, which Playwright drives by WebDriver BiDi.
            installed = shutil.which("firefox") or shutil.which("firefox-esr")
            return self.playwright.firefox.launch(channel="moz-firefox", executable_path=installed)
        # With neither, Playwright uses its own: see bin/chromium.
        installed = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        return self.playwright.chromium.launch(executable_path=installed, args=QUIET)

    def __exit__(self, *error):
        self.browser.close()
        self.playwright.stop()

    def open(self, cluster, **options):
        page = self.browser.new_context(base_url=cluster.url, **options).new_page()
        page.on("pageerror", self._note_error)
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("console", self._note_violation)
        return page

    def sign_in(self, cluster, name, **options):
        """The member's last session is used again if it is still alive, which saves a second."""
        page = self.open(cluster, **options)
        page.context.add_cookies(cluster.cookies.get(name, []))
        page.goto("/")
        if "/sign-in/" in page.url:
            sign_in(page, cluster, name)
            cluster.cookies[name] = page.context.cookies()
        return page

    def _note_error(self, error):
        if "Same Origin Policy" not in str(error):  # Firefox's note of a refusal by CORS.
            self.problems.append(str(error))

    def _note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.problems.append(message.text)


def sign_in(page, cluster, name):
    page.goto("/")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(cluster.password(name))
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#sidebar")).to_contain_text(name)


def new_chat(browser, cluster, agent, **options):
    page = browser.sign_in(cluster, "demo-user", **options)
    page.goto(f"/?agent={agent}")
    return page


def press(page, *keys):
    page.wait_for_load_state()  # A test can find a page's text before its scripts have run.
    for key in keys:
        page.keyboard.press(key)


def send(page, text):
    box = page.get_by_role("textbox", name="Message")
    if IS_FIREFOX and "\n" in text:  # There Playwright would press Enter, which sends.
        box.fill(" ")
        box.evaluate("(box, text) => { box.value = text; }", text)
    else:
        box.fill(text)
    press(page, "Enter")


def accessibility_faults(page):
    axe = Axe("null") if page.evaluate("'axe' in window") else Axe()  # Loading it is slow.
    violations = axe.run(page, options={"resultTypes": ["violations"]}).response["violations"]
    return [(v["id"], [node["html"][:120] for node in v["nodes"]]) for v in violations]


LOOKS = {"wide-light": (1280, 800, "light"), "narrow-dark": (360, 740, "dark")}
FOR_SCREENSHOTS = {"wide-dark": (1280, 800, "dark"), "narrow-light": (360, 740, "light")}


def inspect(page, name, path):
    """The page's faults, wide and narrow."""
    folder, faults = os.environ.get("SCREENSHOTS"), []
    page.goto(path)
    for look, (width, height, scheme) in (LOOKS | (FOR_SCREENSHOTS if folder else {})).items():
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=scheme)
        expect(page.get_by_role("heading", level=1).first).to_be_visible()
        if folder:
            page.screenshot(path=Path(folder, f"{name}-{look}.png"))
        if look in LOOKS:
            faults += [(name, look, *fault) for fault in accessibility_faults(page)]
        if page.evaluate("document.documentElement.scrollWidth") > width:
            faults.append((name, look, "scrolls sideways"))
    return faults
