"""Django's database sessions, read with a prepared statement: every page begins with one."""

from django.contrib.sessions.backends import db
from django.contrib.sessions.models import Session

from agentstate.core import exact, prepared

_LIVE = "WHERE session_key = $1 AND expire_date > now()"


class SessionStore(db.SessionStore):
    def _get_session_from_db(self) -> Session | None:
        if not (found := prepared.select(Session, _LIVE, exact.clean(self.session_key)).first()):
            self._session_key = None
        return found
