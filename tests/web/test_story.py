import pytest
from playwright.sync_api import expect

from tests.support.browser import send
from tests.support.cluster import Cluster


@pytest.mark.long
def test_a_chat_survives_kill_9_waits_for_approval_branches_and_is_audited(browser, tmp_path):
    tmp_path.chmod(0o700)
    with Cluster(tmp_path / "a folder with spaces", "--demo") as cluster:
        user = browser.sign_in(cluster, "demo-user")
        expect(user.get_by_text("This agent runs on plain rules")).to_be_visible()
        send(user, "Where's my package?")
        transcript = user.locator("#transcript")
        expect(transcript.get_by_text("Find order")).to_be_visible()
        expect(transcript).to_contain_text("I can refund it")

        cluster.kill_everything()
        cluster.start()

        user.goto("/")
        user.get_by_role("link", name="Where's my package?").click()
        send(user, "Can you refund it?")
        expect(user.locator("#tail")).to_contain_text("Waiting for a reviewer")
        assert cluster.sql("SELECT count(*) FROM demo_refund") == [(0,)]

        reviewer = browser.sign_in(cluster, "demo-reviewer")
        reviewer.get_by_label("Main").get_by_role("link", name="Approvals").click()
        reviewer.get_by_role("link", name="Refund for demo-user").click()
        expect(reviewer.locator(".prominent dt")).to_have_text(["Order id", "Amount"])
        expect(reviewer.locator(".prominent dd")).to_have_text(["1042", "59.00"])
        reviewer.get_by_label("Comment").fill("The carrier lost it.")
        reviewer.get_by_role("button", name="Approve").click()

        expect(transcript).to_contain_text("Done. A refund of $59.00 for order 1042 has been paid.")
        original = transcript.locator(".bubble, .prose, summary").all_inner_texts()

        first_answer = user.locator(".message.assistant", has_text="I can refund it")
        first_answer.get_by_role("button", name="Branch from here").click()
        expect(user.locator(".effects")).to_contain_text("Already done outside this branch")
        expect(user.locator(".effects")).to_contain_text("for order 1042 has been paid")
        expect(transcript).not_to_contain_text("Can you refund it?")
        send(user, "Please refund it")
        expect(transcript).to_contain_text("A refund for order 1042 has already been paid.")

        user.get_by_text("Branch 2 of 2").click()
        user.get_by_role("button", name="Branch 1").click()
        expect(user.get_by_text("Branch 1 of 2")).to_be_visible()
        user.wait_for_load_state()
        assert transcript.locator(".bubble, .prose, summary").all_inner_texts() == original
        assert cluster.sql("SELECT amount::text FROM demo_refund") == [("59.00",)]

        admin = browser.sign_in(cluster, "demo-admin")
        admin.get_by_role("link", name="Audit").click()
        expect(calls := admin.locator("ul.rows > li")).to_have_count(3)
        _, refund, lookup = calls.all()
        expect(lookup).to_contain_text("Wireless headphones")
        expect(refund).to_contain_text("Order id: 1042 · Amount: 59.00")
        expect(refund).to_contain_text("A refund of $59.00 for order 1042 has been paid.")
        expect(refund).to_contain_text("Approved by demo-reviewer: “The carrier lost it.”")
        assert "intact" in cluster.run("audit", "verify").stdout
        assert "Traceback" not in cluster.output
