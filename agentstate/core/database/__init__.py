"""Django's PostgreSQL backend, for databases that sleep, move, and have short-lived passwords."""

from django.db import InterfaceError, OperationalError

OUTAGES = (OperationalError, InterfaceError)
