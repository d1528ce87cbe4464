"""The authentication backend. Each session stores its dotted path, so it must stay here."""

from allauth.account.auth_backends import AuthenticationBackend

from agentstate.accounts import members
from agentstate.accounts.models import Member


class Backend(AuthenticationBackend):
    def get_user(self, user_id: int) -> Member | None:
        return members.active(user_id)
