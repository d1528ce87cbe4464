"""Links that set a password. Only a member's newest link works: once, within three days."""

import copy
from typing import Any

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.core.mail import EmailMessage
from django.db.models import F

from agentstate.accounts import scope
from agentstate.accounts.members import announce
from agentstate.accounts.models import Member, require_admin_or_operator
from agentstate.core.refusals import Conflict


class _Tokens(PasswordResetTokenGenerator):
    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        """Add the number of links made, so that a new link voids the older ones."""
        return f"{super()._make_hash_value(user, timestamp)}{user.password_links or ''}"


tokens = _Tokens()


def link_for(member: Member, *, by: Member | None) -> str:
    require_admin_or_operator(by)
    member.refuse_customer("sign in")
    with scope.of_organisation(member.organisation_id):
        Member.objects.filter(pk=member.pk).update(password_links=F("password_links") + 1)
        member.refresh_from_db(fields=["password_links"])
        announce("member.password_link_made", member.organisation_id, by=by, user=member)
    # A link that is mailed ends when the address changes, since that may have been a stranger's.
    token = tokens.make_token(member if settings.EMAIL_HOST else _without_email(member))
    return f"{settings.AGENTSTATE_URL}/password/{member.pk}-{token}/"


def was_invited_by_mail(member: Member, address: str) -> bool:
    is_invited = member.password_links and not (member.has_usable_password() or member.last_login)
    return bool(is_invited and address and settings.EMAIL_HOST)


def mail_link(member: Member, link: str) -> bool:
    if not (settings.EMAIL_HOST and member.email):
        return False
    body = (
        f"Set the password of {member} here. The link works once, for three days.\n\n{link}\n\n"
        "If you did not expect this, you can ignore it.\n"
    )
    message = EmailMessage("Set your agentstate password", body, to=[member.email])
    return bool(message.send(fail_silently=True))


def links_by_address(email: str) -> list[tuple[Member, str]]:
    """A password link for each member with this email address, unless they only use
    single sign-on."""
    with scope.everywhere():
        theirs = Member.objects.filter(email__iexact=email, is_active=True)
        invited = theirs.filter(socialaccount=None)  # They may have chosen none yet.
        if settings.SOCIALACCOUNT_PROVIDERS:  # A provisioned member signs in with the provider.
            invited = invited.exclude(directory_entry__isnull=False, password_links=0)
        return [
            (member, link_for(member, by=None))
            for member in theirs
            if member.has_usable_password() or member in invited
        ]


def member_with(token: str) -> Member | None:
    pk, _, proof = token.partition("-")
    with scope.everywhere():
        is_id = pk.isascii() and pk.isdigit() and len(pk) < 16
        member = Member.objects.filter(pk=pk, is_active=True).first() if is_id else None
    versions = [member, _without_email(member)] if member else []
    return member if any(tokens.check_token(version, proof) for version in versions) else None


def set_password(token: str, password: str) -> None:
    """Set the password, which also signs the member out everywhere."""
    with scope.everywhere():
        if not (member := member_with(token)):
            raise Conflict("This link has been used or replaced, or is too old.")
        member.set_password(password)
        member.save(update_fields=["password"])
        announce("member.password_set", member.organisation_id, by=member, user=member)


def _without_email(member: Member) -> Member:
    (bare := copy.copy(member)).email = ""
    return bare
