"""The model that an admin connects on a page. `AGENTSTATE_MODEL` takes precedence over it."""

from ipaddress import ip_network
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings

from agentstate.accounts import scope
from agentstate.accounts.members import announce
from agentstate.accounts.models import Member, ModelConnection
from agentstate.core import addresses, encryption
from agentstate.core.refusals import Invalid

_THIS_MACHINE = [ip_network("127.0.0.0/8"), ip_network("::1/128")]


def of(organisation_id: int) -> ModelConnection | None:
    with scope.of_organisation(organisation_id, atomic=False):
        return ModelConnection.objects.filter(organisation=organisation_id).first()


def default_for(organisation_id: int) -> str | ModelConnection | None:
    """The organisation's default model, for agents whose code names no model."""
    return settings.AGENTSTATE_MODEL or of(organisation_id)


def propose(
    *, provider: str, name: str, base_url: str, api_key: str, needs_no_key: bool = False, by: Member
) -> ModelConnection:
    """A checked connection that is not saved yet. With no `api_key`, it keeps the stored one."""
    by.require_admin()
    is_compatible = provider == ModelConnection.Provider.COMPATIBLE
    if is_compatible and not base_url:
        raise Invalid("Give its address, such as http://localhost:11434/v1.", field="base_url")
    if not (api_key.isascii() and api_key.isprintable()):
        raise Invalid("A key has only plain letters, digits and signs.", field="api_key")
    proposed = ModelConnection(
        organisation_id=by.organisation_id,
        provider=provider,
        name=name,
        base_url=base_url.rstrip("/"),
    )
    require_allowed_address(proposed)
    stored = of(by.organisation_id)
    # Only for the same address, or changing that would be a way to read the key.
    is_kept = stored and not (api_key or needs_no_key)
    if stored and is_kept and _destination(stored) == _destination(proposed):
        proposed.api_key = stored.api_key
    elif stored and is_kept and has_key(stored):
        raise Invalid(
            "The stored key is not sent to another address. Give the key again"
            + (", or tick that this server needs none." if is_compatible else "."),
            field="api_key",
        )
    elif api_key or is_compatible:
        proposed.api_key = encryption.encrypt(api_key)
    else:
        raise Invalid("Give the provider's API key.", field="api_key")
    return proposed


def has_key(connection: ModelConnection) -> bool:
    try:
        return bool(encryption.decrypt(connection.api_key))
    except encryption.UnknownKey:
        return True


def connect(*, by: Member, **terms: Any) -> None:
    connection = propose(by=by, **terms)
    with scope.of_organisation(by.organisation_id):
        connection.save()
        about = {"model": str(connection), "host": urlsplit(connection.base_url).netloc}
        announce("model.connected", by.organisation_id, by=by, user=None, **about)


def disconnect(*, by: Member) -> None:
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        if ModelConnection.objects.filter(pk=by.organisation_id).delete()[0]:
            announce("model.disconnected", by.organisation_id, by=by)


def require_allowed_address(connection: ModelConnection) -> None:
    """Refuse a private address. Loopback is allowed if this server itself is only on loopback."""
    if connection.base_url:
        is_local = urlsplit(settings.AGENTSTATE_URL).hostname in {"127.0.0.1", "localhost"}
        target = addresses.parse(connection.base_url, field="base_url")
        addresses.allowed_for(target, also=_THIS_MACHINE if is_local else [], field="base_url")


def _destination(connection: ModelConnection) -> tuple[str, str]:
    return connection.provider, connection.base_url
