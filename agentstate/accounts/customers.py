"""A product's own users. Each is a member who never signs in, known by the product's own id."""

import re
import secrets

from agentstate.accounts import members, scope
from agentstate.accounts.models import CUSTOMER_MARK, Member
from agentstate.core.refusals import Invalid, NotAllowed

MAX_ID_LENGTH = 255


def ensure(external_id: str, *, by: Member) -> Member:
    """Find or create the customer with this external id, in the organisation of `by`."""
    if not (external_id.strip() and external_id.isprintable()) or len(external_id) > MAX_ID_LENGTH:
        raise Invalid(
            f"An external id is 1 to {MAX_ID_LENGTH} printable characters.", field="external_id"
        )
    with scope.of_organisation(by.organisation_id):
        customer, is_new = Member.objects.get_or_create(
            organisation_id=by.organisation_id,
            external_id=external_id,
            defaults={"username": _name_for(external_id), "password": "!", "run_emails": []},
        )
        if is_new:
            members.announce("customer.added", by.organisation_id, by=by, user=customer)
    if not customer.is_active:
        raise NotAllowed("This customer has been removed. Erase them to use their id again.")
    return customer


def _name_for(external_id: str) -> str:
    """Make a username for a customer. Usernames are globally unique, but external ids are not."""
    readable = re.sub(r"[^\w.@+-]", "-", external_id)[:60]
    return f"{readable}{CUSTOMER_MARK}{secrets.token_hex(5)}"
