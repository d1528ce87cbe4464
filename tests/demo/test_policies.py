"""The helpdesk quotes a policy with its source, and an outsider finds no trace of a closed one."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import inspect, new_chat, send
from tests.support.cluster import Cluster
from tests.support.files import paragraph, word

pytestmark = pytest.mark.slow

BANDS = "What is the salary band for a senior engineer?"


def answers_by_every_protocol(cluster, name):
    said = [{"id": "m", "role": "user", "content": BANDS}]
    bodies = {
        "/v1/chat/completions": {"model": "helpdesk", "messages": said},
        "/v1/responses": {"model": "helpdesk", "input": BANDS},
        "/ag-ui/helpdesk": {"threadId": "t", "runId": "r", "messages": said},
        "/langgraph/runs/wait": {"assistant_id": "helpdesk", "input": {"messages": said}},
    }
    options = {"headers": {"Authorization": f"Bearer {cluster.key(name)}"}, "timeout": 90}
    for path, body in bodies.items():
        yield httpx.post(cluster.url + path, json=body, **options).raise_for_status().text
    search = {"collection": "policies", "q": BANDS}
    yield (
        cluster.api(name)
        .get("documents/search/", params=search, timeout=90)
        .raise_for_status()
        .text
    )


def test_the_helpdesk_answers_from_the_policies_that_are_open_to_whoever_asks(
    browser, tmp_path, demo_data
):
    with Cluster(tmp_path, "--demo", "--workers", 1, copy_of=demo_data) as cluster:
        for answer in answers_by_every_protocol(cluster, "demo-manager"):
            assert ("92,500" in answer, "salary-bands.md" in answer) == (True, True)
        for answer in answers_by_every_protocol(cluster, "demo-user"):
            assert ("92,500" in answer, "salary-bands" in answer) == (False, False)

        send(
            page := new_chat(browser, cluster, "helpdesk"),
            "How many days of annual leave do I have?",
        )
        expect(page.locator("blockquote")).to_contain_text("Everyone has 28 days")
        page.get_by_role("link", name="Source 1").click()
        expect(page.locator("#cited")).to_contain_text("Everyone has 28 days")
        expect(page.get_by_text("leave.md · Leave \u203a Annual leave · version 1")).to_be_visible()
        source = page.url
        page.go_back()
        send(page, BANDS)
        expect(page.get_by_text("I found nothing on that")).to_be_visible()
        faults = inspect(page, "chat-sources", page.url) + inspect(page, "source", source)
        faults += inspect(page, "collections-member", "/documents/")
        faults += inspect(page, "collection-member", policies := "/documents/collections/policies/")
        assert "salary-bands" not in page.content()
        faults += inspect(page, "document-search", f"{policies}search/?q=hotel+limit")

        (manager := browser.sign_in(cluster, "demo-manager")).goto("/?agent=helpdesk")
        send(manager, BANDS)
        expect(manager.get_by_role("cell", name="74,000 to 92,500 EUR")).to_be_visible()
        expect(manager.get_by_role("link", name="Source 1")).to_be_visible()
        faults += inspect(manager, "chat-table", chat := manager.url.partition("?")[0])
        manager.goto(f"{chat}share/")
        manager.get_by_label("Member or group").fill("demo-user")
        manager.get_by_role("button", name="Share").click()
        expect(manager.get_by_text("salary-bands.md")).to_be_visible()
        manager.get_by_role("button", name="Share it all the same").click()
        expect(manager.get_by_text("Saved.")).to_be_visible()

        faults += manage(browser.sign_in(cluster, "demo-admin"), tmp_path / "handbook", policies)
        assert faults == []
        assert "Traceback" not in cluster.output


def manage(page, folder, policies):
    (folder / "it").mkdir(parents=True)
    (folder / "it/vpn.docx").write_bytes(word(paragraph("The VPN is called Tunnel.")))
    (folder / "broken.pdf").write_bytes(b"%PDF-1.4")
    (folder / ".DS_Store").write_bytes(b"\0")
    page.goto(policies)
    page.get_by_label("Or a folder").set_input_files(folder)
    for holder, answer in [("nobody", "no member or group called"), ("managers", "2 added")]:
        page.get_by_label("Only for these").fill(holder)
        page.get_by_role("button", name="Add", exact=True).click()
        expect(page.locator("#adding")).to_contain_text(answer)
    expect(page.get_by_text("The PDF is damaged.")).to_be_visible(timeout=60_000)
    expect(page.get_by_role("progressbar", name="Indexing")).to_be_hidden(timeout=90_000)
    (folder / "broken.pdf").unlink()
    page.get_by_label("Or a folder").set_input_files(folder)
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.locator("#adding [role=status] p")).to_have_text(
        [
            "0 added, 0 updated, 1 unchanged.",
            "broken.pdf has left its folder, but is still in use. Open it to delete it.",
        ]
    )
    faults = inspect(page, "collection", policies)
    page.get_by_role("link", name="it/vpn.docx").click()
    expect(page.get_by_text("The VPN is called Tunnel.")).to_be_visible()
    faults += inspect(page, "document", page.url)
    page.get_by_role("link", name="Change the readers").click()
    faults += inspect(page, "document-readers", page.url)
    page.get_by_label("Every member").check()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("To limit it to those below, untick this")).to_be_visible()
    page.get_by_role("button", name="Use the collection").click()
    expect(page.get_by_text("Open to every member, as for its collection")).to_be_visible()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("it/vpn.docx is deleted.")).to_be_visible()
    return (
        faults
        + inspect(page, "collections", "/documents/")
        + inspect(page, "useful", f"{policies}usage/")
    )
