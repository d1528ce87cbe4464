"""Connecting to Valkey (or Redis), so that Celery and redis-py make the same connection."""

import ssl
from functools import cache
from typing import Any
from urllib.parse import quote

import redis
from django.conf import settings

OUTAGES = (redis.RedisError, OSError)
TIMEOUTS: dict[str, Any] = {"socket_timeout": 1, "socket_connect_timeout": 1}


@cache
def client() -> redis.Redis:
    # A client that owns its pool locks it at exit, and hangs if a daemon thread died with the lock.
    pool = redis.ConnectionPool.from_url(settings.REDIS_URL, retry=None, **TIMEOUTS)
    return redis.Redis(connection_pool=pool)


def for_celery(url: str) -> tuple[str, dict[str, Any] | None]:
    """The broker's URL and TLS options. Without options, Celery would check no certificate."""
    if not url:
        return "memory://", None
    given = redis.connection.parse_url(url)
    user, password = (quote(given.get(name, ""), safe="") for name in ("username", "password"))
    sign_in, number = f"{user}:{password}@" if user or password else "", given.get("db", 0)
    if "path" in given:
        return f"redis+socket://{sign_in}{quote(given['path'])}?virtual_host={number}", None
    host = given.get("host", "localhost")
    address = f"{f'[{host}]' if ':' in host else host}:{given.get('port', 6379)}"
    if given.get("connection_class") is not redis.SSLConnection:
        return f"redis://{sign_in}{address}/{number}", None
    options = {name: value for name, value in given.items() if name.startswith("ssl_")}
    return f"rediss://{sign_in}{address}/{number}", {"ssl_cert_reqs": ssl.CERT_REQUIRED} | options
