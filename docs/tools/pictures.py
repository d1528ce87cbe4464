"""Takes the manual's screenshots from the running demo."""

import re
import tempfile
from pathlib import Path

from playwright.sync_api import Page

from tests.support.browser import Browser
from tests.support.cluster import Api, Cluster, eventually, example_in

FOLDER = Path(__file__).parent.parent / "images"
WINDOW = {"width": 1100, "height": 660}
ADMINS_PAGES = {
    "overview": "/overview/",
    "undos": "/undos/?tab=owed",
    "model": "/settings/model/",
    "make-agent": "/settings/new-agent/",
    "toolboxes": "/settings/toolboxes/",
    "members": "/settings/members/",
    "notifications": "/settings/notifications/",
    "retention": "/settings/retention/",
}


def chat_of(run: dict[str, str]) -> str:
    return f"/chats/{run['conversation']}/"


def approve(reviewer: Api, tool: str, comment: str) -> None:
    (request,) = eventually(lambda: reviewer.all("approvals/", status="pending", tool=tool))
    reviewer.write(f"approvals/{request['id']}/decision/", decision="approve", comment=comment)


def take(page: Page, name: str, path: str) -> None:
    response = page.goto(path)
    assert response, path
    assert response.ok, path
    page.wait_for_timeout(700)  # For what a page loads afterwards.
    page.screenshot(path=FOLDER / f"{name}.png")


def take_all(cluster: Cluster, browser: Browser) -> None:
    user, reviewer, manager = (cluster.api(f"demo-{n}") for n in ("user", "reviewer", "manager"))
    users, reviewers, admins, auditors = (
        browser.sign_in(cluster, f"demo-{name}", viewport=WINDOW)
        for name in ("user", "reviewer", "admin", "auditor")
    )
    eventually(lambda: all(found["status"] == "ready" for found in user.all("documents/")), 300)

    for said in ("I live in Zurich", "Please answer briefly"):
        user.wait_for(user.ask("assistant", said), "completed")
    take(users, "memory", "/memory/")
    leave = user.ask("helpdesk", "How many days of annual leave do I have?")
    take(users, "sources", chat_of(user.wait_for(leave, "completed")))
    access = user.ask("helpdesk", "Give me access to the CRM")
    approve(manager, "grant_access", "They have joined sales.")
    user.wait_for(access, "completed")
    invoice = user.wait_for(user.ask("payables", "Pay the invoice in the mailbox"), "waiting")
    take(users, "question", chat_of(invoice))
    user.wait_for(user.send(invoice["conversation"], "Research"), "waiting")

    small = user.wait_for(user.ask("shop", "refund 1042 20"), "completed")
    user.wait_for(user.send(small["conversation"], "refund 1043 250"), "waiting")
    take(users, "waiting", chat_of(small))
    user.post(f"runs/{user.all('runs/', status='waiting')[0]['id']}/stop/")
    lost = user.wait_for(user.ask("support", "Where's my package?"), "completed")
    report = cluster.run(
        "rehearse", "support", "--agents", "agentstate.demo.support_v2", check=False
    )
    refund = user.wait_for(user.send(lost["conversation"], "Can you refund it?"), "waiting")
    take(users, "chat", chat_of(lost))
    take(reviewers, "inbox", "/approvals/")
    (request,) = reviewer.all("approvals/", status="pending", tool="refund")
    take(reviewers, "request", f"/approvals/{request['id']}/")
    approve(reviewer, "refund", "The carrier lost it.")
    user.wait_for(refund, "completed")
    take(auditors, "audit", "/audit/")
    take(users, "timeline", f"/runs/{invoice['id']}/")

    weekdays = {"cron": "30 9 * * MON-FRI", "timezone": "Europe/Zurich"}
    user.write("schedules/", agent="assistant", content="Plan my day", **weekdays)
    take(users, "schedules", "/automations/schedules/")
    reply = user.messages(lost)[3]["checkpoint"]
    rating = {"rating": "up", "hand_over": True}
    user.put(f"conversations/{lost['conversation']}/checkpoints/{reply}/feedback/", json=rating)
    take(admins, "rehearsal", re.findall(r"/rehearsals/\S+", report.stdout)[0])
    for name, path in ADMINS_PAGES.items():
        take(admins, name, path)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Browser() as browser:
        (tutorial := Path(folder, "shop.py")).write_text(example_in("docs/tutorial.md"))
        cluster = Cluster(folder, "--demo", "--agents", tutorial)
        cluster.cwd = Path(folder)
        with cluster:
            take_all(cluster, browser)


if __name__ == "__main__":
    main()
