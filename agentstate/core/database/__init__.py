"""Django's PostgreSQL backend, for databases that sleep, move, and have short-lived passwords."""
