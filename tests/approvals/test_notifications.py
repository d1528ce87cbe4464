import io
import threading
import zipfile
from ipaddress import ip_address, ip_network

import pytest
import standardwebhooks
from django.test import override_settings

from agentstate.approvals import webhooks
from agentstate.approvals.models import Notification
from agentstate.core import addresses
from agentstate.jobs import queue
from agentstate.operations import backups
from agentstate.server import jobs
from tests.support.cluster import eventually
from tests.support.listeners import deliver, with_email

pytestmark = pytest.mark.usefixtures("empty_outbox")


def test_a_receiver_verifies_each_change_and_reviews_through_the_api(user, admin, receiver):
    hook = webhooks.add_webhook(f"{receiver.url}/hook?a=1", by=admin.member)
    user.file()
    deliver()
    ((path, body, headers),) = receiver.received
    event = standardwebhooks.Webhook(hook.secret).verify(body, headers)
    assert (path, event["type"]) == ("/hook?a=1", "approval.requested")
    admin.decide(event["data"], revision=event["data"]["revision"])
    deliver()
    assert b'"approval.approved"' in receiver.received[-1][1]


def test_a_failing_receiver_is_retried_with_the_same_id_and_logged(user, admin, receiver, travel):
    webhooks.add_webhook(receiver.url, by=admin.member)
    receiver.statuses += [500, 307]
    user.file()
    for seconds, tries in [(0, 1), (0, 1), (5, 2), (5, 2), (5, 3), (10**5, 3)]:
        travel(seconds=seconds)
        deliver()
        assert len(receiver.received) == tries
    assert len({(path, headers["webhook-id"]) for path, _, headers in receiver.received}) == 1
    log = admin.page("/settings/notifications/")
    assert all(said in log for said in ["3 tries", "answered 307", "Delivered"])


def test_a_stalled_receiver_delays_neither_a_run_nor_another_receiver(chat, admin, team, receiver):
    for path in ("/stalls", "/answers"):
        webhooks.add_webhook(receiver.url + path, by=admin.member)
    run = chat.say([["refund", {"order": "1"}]])
    for job_id in queue.due():  # Each in a thread, as on a worker.
        threading.Thread(target=jobs.run, args=[job_id], daemon=True).start()
    eventually(lambda: receiver.received)
    admin.decide(admin.pending()[0])
    team.work()
    assert chat.run(run)["status"] == "completed"
    assert {path for path, _, _ in receiver.received} == {"/answers"}
    receiver.awake.set()
    eventually(lambda: [path for path, _, _ in receiver.received].count("/stalls") == 4)


def test_mail_waits_out_a_dead_server_and_goes_to_those_who_can_decide(
    team, user, reviewer, admin, mail_server, travel
):
    addresses = [with_email(team, person, admin) for person in (reviewer, user)]
    with_email(team, team.add("user"), admin)
    request = user.file()
    deliver()
    assert "Connection refused" in admin.page("/settings/notifications/?undelivered")

    mail_server.start()
    travel(seconds=5)
    deliver()
    reviewer.decide(request, "reject")
    deliver()
    asked, told = mail_server.mail
    assert [asked["To"], told["To"]] == addresses
    assert asked["Subject"] == "wire is waiting for your decision"
    assert f"/approvals/{request['id']}/" in asked.get_payload()


def test_a_notification_is_written_with_its_change_or_not_at_all(team, user, admin, receiver):
    webhooks.add_webhook(receiver.url, by=admin.member)
    user.decide(user.file())  # Refused.
    with team.scope():
        assert [sent.payload["type"] for sent in Notification.objects.all()] == [
            "approval.requested"
        ]


@pytest.mark.parametrize(
    "address",
    [
        *["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"],
        *["0.0.0.0", "224.0.0.1", "::1", "fe80::1", "fd00::1", "fec0::1"],
        *["::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::", "::10.1.2.3"],
    ],
)
def test_the_guard_knows_private_addresses(address):
    """It only classifies the number. Nothing is looked up or connected to."""
    assert not addresses.is_allowed(ip_address(address))


def test_the_guard_lets_public_and_allowed_addresses_through():
    assert addresses.is_allowed(ip_address("93.184.216.34"))
    with override_settings(AGENTSTATE_WEBHOOK_NETWORKS=[ip_network("10.1.0.0/16")]):
        assert addresses.is_allowed(ip_address("10.1.2.3"))
        assert not addresses.is_allowed(ip_address("10.2.2.3"))


def test_the_guard_applies_when_a_webhook_is_added_and_again_when_it_is_used(user, admin, receiver):
    webhooks.add_webhook(receiver.url, by=admin.member)
    with override_settings(AGENTSTATE_WEBHOOK_NETWORKS=[]):
        for host in ("localhost", "2130706433"):
            url = f"http://{host}:{receiver.server_port}/"
            page = admin.browser.post(
                "/settings/notifications/", {"url": url, "topics": "run.failed"}
            )
            assert (page.status_code, "private or link-local" in page.text) == (400, True)
        user.file()
        deliver()
    assert receiver.received == []
    assert "private or link-local" in admin.page("/settings/notifications/")


def test_addresses_and_secrets_are_stored_and_backed_up_encrypted(admin, receiver):
    hook = webhooks.add_webhook(f"{receiver.url}/T0KEN", kind="slack", by=admin.member)
    backups.back_up(file := io.BytesIO())
    archive = zipfile.ZipFile(file)
    (table,) = (archive.read(name) for name in archive.namelist() if "approvals_webhook" in name)
    assert (len(table) > 200, b"T0KEN" in table, hook.secret.encode() in table) == (
        True,
        False,
        False,
    )


def test_a_receiver_that_is_gone_gets_nothing_until_an_admin_saves_it_again(
    user, admin, receiver, travel
):
    hook = webhooks.add_webhook(receiver.url, by=admin.member)
    receiver.statuses.append(410)
    for _ in range(2):
        user.file()
        deliver()
        travel(days=1)
    assert (len(receiver.received), "410 Gone" in admin.page("/settings/notifications/")) == (
        1,
        True,
    )
    webhooks.change_webhook(hook, topics=hook.topics, by=admin.member)
    deliver()
    assert len(receiver.received) == 2


def test_retry_after_holds_for_all_of_a_receivers_notifications(user, admin, receiver, travel):
    webhooks.add_webhook(receiver.url, by=admin.member)
    receiver.statuses.append(429)
    user.file(), user.file()
    counts = []
    for minutes in (0, 9, 2):
        travel(minutes=minutes)
        deliver()
        counts.append(len(receiver.received))
    assert counts == [1, 1, 3]


def test_deliveries_go_through_the_proxy_of_the_environment(user, admin, receiver, monkeypatch):
    monkeypatch.setenv("http_proxy", receiver.url.replace("//", "//ida:word@"))
    monkeypatch.setenv("https_proxy", receiver.url)
    monkeypatch.setenv("no_proxy", "")
    for scheme in ("http", "https"):
        webhooks.add_webhook(f"{scheme}://127.0.0.1:{receiver.server_port}/in", by=admin.member)
    user.file()
    deliver()
    (path, _, headers), (tunnel, *_) = sorted(receiver.received, reverse=True)
    assert (path, headers["proxy-authorization"]) == (f"{receiver.url}/in", "Basic aWRhOndvcmQ=")
    assert tunnel == f"127.0.0.1:{receiver.server_port}"
