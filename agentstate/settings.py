"""Django's settings, all from the environment. docs/operations.md lists the variables."""

import ipaddress
import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import dj_database_url
from django.core.exceptions import ImproperlyConfigured


def _variable(name: str, default: str = "") -> str:
    return os.environ.get(name) or default


def _list(name: str) -> list[str]:
    return _variable(name).replace(",", " ").split()


# A wheel carries templates/ and static/ inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parent
_ASSETS = _PACKAGE if (_PACKAGE / "templates").exists() else _PACKAGE.parent

AGENTSTATE_AGENTS = [
    source for source in _variable("AGENTSTATE_AGENTS").split(os.pathsep) if source
]
AGENTSTATE_MODEL = _variable("AGENTSTATE_MODEL")
AGENTSTATE_URL = _variable("AGENTSTATE_URL", "http://127.0.0.1:8000").rstrip("/")
REDIS_URL = _variable("REDIS_URL")
try:
    AGENTSTATE_WEBHOOK_NETWORKS = [
        ipaddress.ip_network(network) for network in _list("AGENTSTATE_WEBHOOK_NETWORKS")
    ]
except ValueError as error:
    raise ImproperlyConfigured(f"AGENTSTATE_WEBHOOK_NETWORKS is wrong: {error}.") from error

SECRET_KEY = _variable("AGENTSTATE_SECRET_KEY")
ROOT_URLCONF = "agentstate.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
    "allauth",
    "allauth.account",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "guardian",
    "pgtrigger",
    "rest_framework",
    "accounts",
    "audit",
    "conversations",
    "approvals",
    "runtime",
    "agentstate.demo",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "csp.middleware.CSPMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "agentstate.health.OutageMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["agentstate.web.filters"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
FORM_RENDERER = "agentstate.web.forms.Renderer"

STATIC_URL = "/static/"
STATICFILES_DIRS = [_ASSETS / "static"]
WHITENOISE_USE_FINDERS = True  # A handful of files: no collectstatic step.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

# Database

_database: dict[str, Any] = {"ENGINE": "django.db.backends.postgresql"}
if _variable("DATABASE_URL"):
    _database |= dj_database_url.parse(_variable("DATABASE_URL"))
_database["CONN_HEALTH_CHECKS"] = True
_database["DISABLE_SERVER_SIDE_CURSORS"] = True
_database["OPTIONS"] = _database.get("OPTIONS", {}) | {
    "pool": {"min_size": 1, "max_size": 10, "timeout": 10, "max_idle": 60, "reconnect_timeout": 3},
}
if _role := _variable("AGENTSTATE_DATABASE_ROLE"):  # Django's `assume_role` deadlocks its pool.
    _database["OPTIONS"]["options"] = f"{_database['OPTIONS'].get('options', '')} -c role={_role}"
DATABASES = {"default": _database}
# Holds the counts of failed sign-ins, which must outlast an emptied Valkey.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "django_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

# Files: artifacts, uploads to import, and cold storage

_storage = _variable("AGENTSTATE_STORAGE") or str(Path(_variable("AGENTSTATE_DATA"), "files"))
_files: dict[str, Any] = {
    "BACKEND": "conversations.filesystem.DurableStorage",
    "OPTIONS": {"location": _storage, "file_permissions_mode": 0o600},
}
if _storage.startswith("s3://"):
    if not find_spec("storages"):
        raise ImproperlyConfigured("S3 storage needs the extra: pip install '.[s3]'.")
    _bucket, _, _prefix = _storage.removeprefix("s3://").partition("/")
    _files = {
        "BACKEND": "storages.backends.s3.S3Storage",
        "OPTIONS": {"bucket_name": _bucket, "location": _prefix, "max_memory_size": 8 * 2**20},
    }
STORAGES = {
    "default": _files,
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}

# Sign-in and security

AUTH_USER_MODEL = "accounts.Member"
AUTHENTICATION_BACKENDS = [
    "agentstate.web.sign_in.Backend",
    "guardian.backends.ObjectPermissionBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {
        "NAME": "django.contrib.auth.password_validation.MinimumLengthValidator",
        "OPTIONS": {"min_length": 10},
    },
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
ANONYMOUS_USER_NAME = None
LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "home"
ACCOUNT_ADAPTER = "agentstate.web.sign_in.Adapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_RATE_LIMITS = {"login": "120/m/ip", "login_failed": "30/m/ip,5/5m/key"}

_site = urlsplit(AGENTSTATE_URL)
if _site.scheme not in {"http", "https"} or not _site.hostname:
    raise ImproperlyConfigured("AGENTSTATE_URL should look like https://agents.example.com.")
ALLOWED_HOSTS = ["127.0.0.1", "localhost", _site.hostname]
CSRF_TRUSTED_ORIGINS = [f"{_site.scheme}://{_site.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _site.scheme == "https"
SESSION_COOKIE_NAME = "agentstate_session"
CSRF_COOKIE_NAME = "agentstate_csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "agentstate.web.pages.stale_form"
DATA_UPLOAD_MAX_MEMORY_SIZE = 16 * 2**20
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'none'"],
        "script-src": ["'self'"],
        "style-src": ["'self'"],
        "img-src": ["'self'"],
        "connect-src": ["'self'"],
        "form-action": ["'self'"],
        "base-uri": ["'none'"],
        "frame-ancestors": ["'none'"],
    }
}

# Email is off until EMAIL_URL names a server.

_mail = urlsplit(_variable("EMAIL_URL"))
if _mail.scheme not in {"", "smtp", "smtp+tls", "smtps"} or (_mail.path and not _mail.hostname):
    raise ImproperlyConfigured("EMAIL_URL should look like smtp+tls://USER:PASSWORD@HOST:PORT.")
EMAIL_HOST = _mail.hostname or ""
EMAIL_USE_TLS = _mail.scheme == "smtp+tls"
EMAIL_USE_SSL = _mail.scheme == "smtps"
EMAIL_PORT = _mail.port or (587 if EMAIL_USE_TLS else 465 if EMAIL_USE_SSL else 25)
EMAIL_HOST_USER = unquote(_mail.username or "")
EMAIL_HOST_PASSWORD = unquote(_mail.password or "")
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = _variable("EMAIL_FROM", "agentstate@localhost")

# REST API

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["agentstate.api.authentication.KeyAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["agentstate.api.wire.Parser"],
    "DEFAULT_RENDERER_CLASSES": ["agentstate.api.wire.Renderer"],
    "DEFAULT_PAGINATION_CLASS": "agentstate.api.pagination.Cursors",
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "agentstate.api.wire.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "agentstate",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_NAME_OVERRIDES": {
        "RunStatus": "runtime.models.RunStatus",
        "CallStatus": "runtime.models.CallStatus",
        "ImportStatus": "conversations.models.Import.Status",
        "ApprovalStatus": "approvals.models.Status",
    },
}

# Celery only carries hints (docs/architecture.md), so a send fails at once rather than waits.

CELERY_BROKER_URL = REDIS_URL or "memory://"
CELERY_BROKER_TRANSPORT_OPTIONS = {"max_retries": 0, "socket_connect_timeout": 1}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_TASK_DEFAULT_QUEUE = "agentstate"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_REDIRECT_STDOUTS = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "django.security.RequestDataTooBig": {"level": "CRITICAL"},  # The sender is told.
    },
}
