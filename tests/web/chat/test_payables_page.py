"""The demo's payables agent in a browser: a sub-agent, a question and a typed result."""

import pytest
from playwright.sync_api import expect

from tests.support.cluster import Cluster, eventually


@pytest.mark.slow
def test_an_invoice_is_checked_asked_about_and_paid_once_through_a_kill(
    browser, tmp_path, demo_data
):
    with Cluster(tmp_path, "--demo", "--workers", 1, copy_of=demo_data) as cluster:
        page = browser.sign_in(cluster, "demo-user")
        page.goto("/?agent=payables")
        page.get_by_role("button", name="Pay the invoice in the mailbox").click()
        expect(page.get_by_role("button", name="Research")).to_be_visible(timeout=30_000)

        page.locator("summary", has_text="Invoice checker").click()
        expect(page.locator(".nested")).to_contain_text("The IBAN is the one on file.")
        for worker in cluster.workers():
            worker.kill()
        page.get_by_role("button", name="Research").click()
        expect(page.locator(".bubble", has_text="Research")).to_be_visible()

        reviewer = cluster.api("demo-reviewer")
        (request,) = eventually(lambda: reviewer.all("approvals/", status="pending"), 60)
        reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
        result = page.locator("#transcript > .message > .output")
        expect(result).to_contain_text("booked it to Research", timeout=30_000)
        assert cluster.sql("SELECT invoice FROM demo_payment") == [("NP-2291",)]
