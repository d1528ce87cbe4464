"""A request goes to the user's manager, then to their deputy, who approves it in Slack."""

from datetime import UTC, datetime, timedelta

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import new_chat, send
from tests.support.cluster import Cluster, eventually
from tests.support.slack import TOKEN, Slack, buttons, code_in, words


def connect_user(browser, cluster, slack, name, user):
    page = browser.sign_in(cluster, name)
    page.goto("/account/slack/")
    page.get_by_role("button", name="Get a code").click()
    assert "You are connected" in slack.command(user, code_in(page.locator(".secret").inner_text()))
    return page


@pytest.mark.slow
def test_the_managers_deputy_approves_from_slack(browser, tmp_path, demo_data):
    def post(body, headers):
        return httpx.post(f"{cluster.url}/slack/", content=body, headers=headers, trust_env=False)

    with (
        Slack(post) as slack,
        Cluster(
            tmp_path, "--demo", "--workers", 1, copy_of=demo_data, AGENTSTATE_SLACK_URL=slack.url
        ) as cluster,
    ):
        admin = browser.sign_in(cluster, "demo-admin")
        admin.goto("/settings/slack/")
        admin.get_by_label("Bot token").fill(TOKEN)
        admin.get_by_label("Signing secret").fill(slack.secret)
        admin.get_by_role("button", name="Connect", exact=True).click()
        expect(admin.get_by_text("to Acme")).to_be_visible()
        manager = connect_user(browser, cluster, slack, "demo-manager", "U0MANAGER")
        connect_user(browser, cluster, slack, "demo-deputy", "U0DEPUTY")

        send(chat := new_chat(browser, cluster, "helpdesk"), "Give me access to the CRM")
        expect(chat.get_by_text("Waiting for demo-manager")).to_be_visible()
        (to_manager,) = eventually(lambda: slack.sent_to("U0MANAGER"))
        assert slack.sent_to("U0DEPUTY") == []
        manager.goto("/approvals/")
        manager.get_by_role("link", name="Grant access for demo-user").click()
        manager.get_by_text("Found in a user").click()
        expect(manager.locator(".sources mark")).to_have_text("CRM")

        manager.goto("/approvals/deputies/")
        manager.get_by_label("Deputy").fill("demo-deputy")
        manager.get_by_label("Last day").fill(f"{datetime.now(UTC) + timedelta(days=7):%F}")
        manager.get_by_role("button", name="Name them").click()
        (to_deputy,) = eventually(lambda: slack.sent_to("U0DEPUTY"))
        cluster.workers()[0].kill()
        dialogue = slack.click("U0DEPUTY", buttons(to_deputy)["approve"])
        assert "You decide this for demo-manager" in words(dialogue)
        assert slack.submit("U0DEPUTY", dialogue, "They joined sales.").status_code == 200

        expect(chat.get_by_text("Done. You now have access to the crm.")).to_be_visible()
        eventually(lambda: "Approved by demo-deputy for demo-manager" in words(to_manager))
        auditor = browser.sign_in(cluster, "demo-auditor")
        expect(auditor.get_by_text("Approved by demo-deputy for demo-manager")).to_be_visible()
        assert cluster.sql("SELECT system FROM demo_access") == [("crm",)]
        assert "Traceback" not in cluster.output
