"""Standard Webhooks, sent only to public addresses and the networks that the operator allows."""

import base64
import json
import secrets
import socket
from datetime import UTC, datetime
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import standardwebhooks
import urllib3
from django.conf import settings
from urllib3.util import Url, parse_url

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals.models import Webhook
from agentstate.audit.events import record
from agentstate.core.refusals import Invalid

TIMEOUT = 10
_NAT64 = ip_network("64:ff9b::/96")


def add_webhook(url: str, *, by: Member) -> Webhook:
    by.require_admin()
    target = _parse(url)
    _addresses(target)
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    with scope.of_organisation(by.organisation_id):
        # The path often holds a token, so the record gets the host alone.
        record("webhook.added", by.organisation_id, actor=by, content={"host": target.netloc})
        return Webhook.objects.create(organisation_id=by.organisation_id, url=url, secret=secret)


def remove_webhook(webhook: Webhook, *, by: Member) -> None:
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        host = _parse(webhook.url).netloc
        record("webhook.removed", by.organisation_id, actor=by, content={"host": host})
        webhook.delete()


def is_allowed(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):  # Judge the IPv4 address that it may stand for.
        translated = IPv4Address(int(address) % 2**32) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if any(address in network for network in settings.AGENTSTATE_WEBHOOK_NETWORKS):
        return True
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or site_local)


def post(webhook: Webhook, message_id: str, payload: dict[str, Any]) -> None:
    target, body, now = _parse(webhook.url), json.dumps(payload), datetime.now(UTC)
    headers = {
        "Host": target.netloc or "",
        "Content-Type": "application/json",
        "User-Agent": "agentstate",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(webhook.secret).sign(message_id, now, body),
    }
    *others, last = _addresses(target)
    for address in others:
        try:
            return _post_to(address, target, headers, body)
        except urllib3.exceptions.ConnectTimeoutError:  # Also its subclass for a refusal.
            continue
    return _post_to(last, target, headers, body)


def _post_to(address: str, target: Url, headers: dict[str, str], body: str) -> None:
    """Connects to the address that was checked: a second lookup could give another."""
    pool: urllib3.HTTPConnectionPool
    if target.scheme == "https":
        name = (target.host or "").strip("[]")
        pool = urllib3.HTTPSConnectionPool(address, target.port or 443, server_hostname=name)
    else:
        pool = urllib3.HTTPConnectionPool(address, target.port or 80)
    with pool:
        response = pool.urlopen(
            "POST",
            target.request_uri,
            body,
            headers,
            timeout=TIMEOUT,
            retries=False,
            redirect=False,
            preload_content=False,
        )
        response.close()
    if not 200 <= response.status < 300:
        raise ConnectionError(f"The receiver answered {response.status}.")


def _parse(url: str) -> Url:
    try:
        target = parse_url(url)
    except ValueError:
        target = Url()
    if target.scheme not in {"http", "https"} or not target.host or target.auth:
        raise Invalid("Give an http or https URL, with no user name in it.", field="url")
    return target


def _addresses(target: Url) -> list[str]:
    host = (target.host or "").strip("[]")
    try:
        found = [str(a[4][0]) for a in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        raise Invalid(f"The name {host} does not resolve.", field="url") from error
    if not all(is_allowed(ip_address(address)) for address in found):
        raise Invalid(
            f"{host} is a private or link-local address. "
            "The operator can allow it with AGENTSTATE_WEBHOOK_NETWORKS.",
            field="url",
        )
    return found
