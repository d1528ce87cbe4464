"""Links that set a password. Only a member's newest link works: once, within three days."""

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
    return f"{settings.AGENTSTATE_URL}/password/{member.pk}-{tokens.make_token(member)}/"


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
    """A link for each member at this address, except those who only use single sign-on."""
    with scope.everywhere():
        theirs = Member.objects.filter(email__iexact=email, is_active=True)
        invited = {*theirs.filter(socialaccount=None)}  # They may have chosen none yet.
        return [
            (one, link_for(one, by=None))
            for one in theirs
            if one.has_usable_password() or one in invited
        ]


def member_with(token: str) -> Member | None:
    pk, _, proof = token.partition("-")
    with scope.everywhere():
        is_id = pk.isascii() and pk.isdigit() and len(pk) < 16
        member = Member.objects.filter(pk=pk, is_active=True).first() if is_id else None
    return member if tokens.check_token(member, proof) else None


def set_password(token: str, password: str) -> None:
    """Set the password, which also signs the member out everywhere."""
    with scope.everywhere():
        if not (member := member_with(token)):
            raise Conflict("This link has been used or replaced, or is too old.")
        member.set_password(password)
        member.save(update_fields=["password"])
        announce("member.password_set", member.organisation_id, by=member, user=member)
