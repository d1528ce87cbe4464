"""PostgreSQL and Valkey on this machine, for installations that bring neither."""
