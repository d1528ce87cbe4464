"""Every page passes axe-core and fits a phone. SCREENSHOTS=FOLDER saves them."""

import os
from pathlib import Path

from playwright.sync_api import expect

from tests.support.bank import Bank
from tests.support.browser import accessibility_faults
from tests.support.cluster import Cluster

LOOKS = {"wide-light": (1280, 800, "light"), "narrow-dark": (360, 740, "dark")}
FOR_SCREENSHOTS = {"wide-dark": (1280, 800, "dark"), "narrow-light": (360, 740, "light")}
MARKDOWN = "Compare:\n\n| Plan | Price |\n| - | - |\n| Basic | $5 |\n\n```python\nprint('hi')\n```"


def fill(cluster):
    """Gives the pages to visit, for each member."""
    user, reviewer, senior, admin = (
        cluster.api(f"demo-{name}") for name in ("user", "reviewer", "senior-1", "admin")
    )
    user.wait_for(asked := user.ask("support", "Where's my package?"), "completed")
    user.wait_for(refund := user.send(asked["conversation"], "Can you refund it?"), "waiting")
    (request,) = reviewer.all("approvals/", status="pending")
    reviewer.write(
        f"approvals/{request['id']}/decision/", decision="approve", comment="It is lost."
    )
    user.wait_for(refund, "completed")
    answer = user.messages(asked)[3]["checkpoint"]
    user.write(f"conversations/{asked['conversation']}/branches/", checkpoint=answer)

    user.wait_for(loan := user.ask("loans", "Can I borrow $40,000 over 5 years?"), "waiting")
    user.send(loan["conversation"], "How long will it take?")
    (large,) = senior.all("approvals/", status="pending")
    senior.write(f"approvals/{large['id']}/edit/", arguments={"amount": "35000", "months": 60})
    user.write("approvals/", tool="wire", arguments={"to": "acct-\u202e4021", "amount": 950})
    user.wait_for(rich := user.ask("scripted", MARKDOWN), "completed")
    Bank(cluster.folder).arm("7", "timeout")
    user.wait_for(user.send(rich["conversation"], '[["pay", {"order": "7"}]]'), "needs_attention")
    (unknown,) = admin.all("calls/", status="unknown")
    event = admin.all("audit/", action="tool.called", tool="refund")[0]
    return {
        "demo-user": {
            "new-chat": "/?agent=support",
            "chat": f"/chats/{asked['conversation']}/?branch=1",
            "chat-branch": f"/chats/{asked['conversation']}/",
            "chat-waiting": f"/chats/{loan['conversation']}/",
            "chat-attention": f"/chats/{rich['conversation']}/",
            "checkpoint": f"/checkpoints/{answer}/",
            "keys": "/keys/",
            "not-found": "/nowhere/",
        },
        "demo-senior-1": {
            "inbox": "/approvals/",
            "approval": f"/approvals/{large['id']}/",
            "approval-edit": f"/approvals/{large['id']}/edit/",
        },
        "demo-admin": {
            "audit": "/audit/",
            "audit-event": f"/audit/{event['id']}/",
            "charts": "/audit/charts/",
            "verify": "/audit/verify/",
            "outcomes": "/outcomes/",
            "settle": f"/outcomes/{unknown['id']}/",
            "members": "/settings/members/",
            "member": "/settings/members/1/",
            "queues": "/settings/queues/",
            "reviewers": "/settings/queues/1/reviewers/",
            "rules": "/settings/rules/",
            "notifications": "/settings/notifications/",
        },
    }


def inspect(page, name, path):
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


def test_every_page_is_accessible_and_fits(browser, tmp_path):
    with Cluster(tmp_path, "--demo", "--agents", "tests.support.agents", BANK=tmp_path) as cluster:
        faults = inspect(browser.open(cluster), "sign-in", "/sign-in/")
        for member, pages in fill(cluster).items():
            page = browser.sign_in(cluster, member)
            for name, path in pages.items():
                faults += inspect(page, name, path)
            page.close()
        assert "Traceback" not in cluster.output
    assert faults == []
