"""Django's settings, all from the environment. core/variables.py lists the variables."""

import ipaddress
import json
import os
import warnings
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import dj_database_url
from django.core.exceptions import ImproperlyConfigured

from agentstate.core import environment as env
from agentstate.core import extras, valkey
from agentstate.core.connections import Connection

_PACKAGE = Path(__file__).parent

AGENTSTATE_AGENTS = [source for source in env.text("AGENTSTATE_AGENTS").split(os.pathsep) if source]
AGENTSTATE_MODEL = env.text("AGENTSTATE_MODEL")
AGENTSTATE_URL = env.text("AGENTSTATE_URL").rstrip("/")
AGENTSTATE_CACHE = env.cache_folder()
AGENTSTATE_MAX_RUNS = env.number("AGENTSTATE_MAX_RUNS")
AGENTSTATE_MAX_REQUESTS = env.number("AGENTSTATE_MAX_REQUESTS")
AGENTSTATE_MAX_CUSTOMER_REQUESTS = env.number("AGENTSTATE_MAX_CUSTOMER_REQUESTS")
AGENTSTATE_LEASE = timedelta(seconds=env.number("AGENTSTATE_LEASE_SECONDS"))
AGENTSTATE_IDLE_SECONDS = env.number("AGENTSTATE_IDLE_SECONDS")
AGENTSTATE_METRICS_TOKEN = env.text("AGENTSTATE_METRICS_TOKEN")
AGENTSTATE_WEBHOOK_NETWORKS = env.parsed(
    "AGENTSTATE_WEBHOOK_NETWORKS",
    lambda value: [*map(ipaddress.ip_network, env.words(value))],
    "networks such as 10.2.0.0/16",
)
AGENTSTATE_SLACK_URL = env.text("AGENTSTATE_SLACK_URL")
REDIS_URL = env.text("REDIS_URL")


def _model(variable: str, *, has_default: bool = True) -> str:
    name = env.text(variable) if has_default or env.is_set(variable) else ""
    return "" if name == "none" else name


AGENTSTATE_EMBEDDINGS = _model("AGENTSTATE_EMBEDDINGS")
# The default reads only English. A model that the operator has chosen serves everyone.
AGENTSTATE_MULTILINGUAL_EMBEDDINGS = _model(
    "AGENTSTATE_MULTILINGUAL_EMBEDDINGS", has_default=not env.is_set("AGENTSTATE_EMBEDDINGS")
)
AGENTSTATE_RERANKER = _model("AGENTSTATE_RERANKER", has_default=bool(AGENTSTATE_EMBEDDINGS))
AGENTSTATE_EMBEDDINGS_URL = (
    env.text("AGENTSTATE_EMBEDDINGS_URL")
    or os.environ.get("OPENAI_BASE_URL")
    or "https://api.openai.com/v1"
).rstrip("/")
# OpenAI's key goes only where OpenAI's own client would send it.
AGENTSTATE_EMBEDDINGS_KEY = (
    os.environ.get(
        "AGENTSTATE_EMBEDDINGS_KEY" if env.is_set("AGENTSTATE_EMBEDDINGS_URL") else "OPENAI_API_KEY"
    )
    or "none"
)
AGENTSTATE_DISTIL_AFTER = timedelta(seconds=env.number("AGENTSTATE_DISTIL_AFTER"))

SECRET_KEY = env.text("AGENTSTATE_SECRET_KEY")
AGENTSTATE_ENCRYPTION_KEYS = env.words(env.text("AGENTSTATE_ENCRYPTION_KEYS"))
ROOT_URLCONF = "agentstate.server.urls"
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
    "allauth.idp.oidc",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "guardian",
    "pgtrigger",
    "rest_framework",
    "agentstate.accounts",
    "agentstate.audit",
    "agentstate.jobs",
    "agentstate.conversations",
    "agentstate.approvals",
    "agentstate.memory",
    "agentstate.documents",
    "agentstate.runtime",
    "agentstate.web",
    "agentstate.demo",
]

MIDDLEWARE = [
    "agentstate.server.health.probes",
    "agentstate.server.monitoring.timing",
    "corsheaders.middleware.CorsMiddleware",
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
    "agentstate.server.health.OutageMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_PACKAGE / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["agentstate.web.common.filters"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
FORM_RENDERER = "agentstate.web.common.forms.Renderer"

STATIC_URL = "/static/"
STATICFILES_DIRS = [_PACKAGE / "static"]
WHITENOISE_USE_FINDERS = True  # A handful of files: no collectstatic step.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

# Database

_database: dict[str, Any] = {}
if env.text("DATABASE_URL"):
    _database |= dj_database_url.parse(env.text("DATABASE_URL"))
_database["ENGINE"] = "django.db.backends.postgresql"
_database["DISABLE_SERVER_SIDE_CURSORS"] = True
_database["OPTIONS"] = _database.get("OPTIONS", {}) | {
    "pool": {
        "connection_class": Connection,
        "min_size": 1,
        "max_size": 10,
        "timeout": 5,
        "max_idle": 60,
        "reconnect_timeout": 3,
    },
    "prepare_threshold": 1,  # Only inside core.connections.prepared_statements.
}
# How to connect as a role that row-level security binds: see operations.installing.
_confined = json.loads(os.environ.get("AGENTSTATE_DATABASE_CONFINED") or "{}")
if "options" in _confined:  # Django's `assume_role` deadlocks its pool.
    _database["OPTIONS"]["options"] = _confined["options"]
elif _confined:
    _database |= {"USER": _confined["user"], "PASSWORD": _confined["password"]}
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

_storage = env.text("AGENTSTATE_STORAGE") or str(Path(env.text("AGENTSTATE_DATA"), "files"))
AGENTSTATE_FOLDERS = [env.text("AGENTSTATE_DATA"), _storage]  # /readyz checks their disks.
_files: dict[str, Any] = {
    "BACKEND": "agentstate.conversations.filesystem.DurableStorage",
    "OPTIONS": {"location": _storage, "file_permissions_mode": 0o600},
}
if _storage.startswith("s3://"):
    extras.require("storages", "AGENTSTATE_STORAGE on S3")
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
ACCOUNT_ADAPTER = "agentstate.web.account.sign_in.Adapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_RATE_LIMITS = {"login": "120/m/ip", "login_failed": "30/m/ip,5/5m/key"}
ALLAUTH_TRUSTED_PROXY_COUNT = (
    env.number("AGENTSTATE_PROXIES") if env.text("AGENTSTATE_PROXIES") else 0
)
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_TOTP_ISSUER = "agentstate"
MFA_TOTP_TOLERANCE = 1

AGENTSTATE_OIDC_ORGANISATION = env.text("AGENTSTATE_OIDC_ORGANISATION")
AGENTSTATE_OIDC_GROUPS_CLAIM = env.text("AGENTSTATE_OIDC_GROUPS_CLAIM")
AGENTSTATE_OIDC_ROLES = [
    (role.strip(), group.strip())
    for role, _, group in (
        pair.partition("=") for pair in env.text("AGENTSTATE_OIDC_ROLES").split(",")
    )
]
SOCIALACCOUNT_ADAPTER = "agentstate.web.account.single_sign_on.Adapter"
SOCIALACCOUNT_PROVIDERS = {}
if _issuer := env.text("AGENTSTATE_OIDC_ISSUER"):
    if not all(
        role in {"user", "auditor", "reviewer", "admin"} and group
        for role, group in AGENTSTATE_OIDC_ROLES
    ):
        raise ImproperlyConfigured("AGENTSTATE_OIDC_ROLES should be like admin=GROUP,user=*.")
    if not env.text("AGENTSTATE_OIDC_CLIENT_ID"):
        raise ImproperlyConfigured("AGENTSTATE_OIDC_ISSUER needs AGENTSTATE_OIDC_CLIENT_ID.")
    _scopes = env.words(env.text("AGENTSTATE_OIDC_SCOPES"))
    _provider = {
        "provider_id": "sso",
        "name": "single sign-on",
        "client_id": env.text("AGENTSTATE_OIDC_CLIENT_ID"),
        "secret": env.text("AGENTSTATE_OIDC_CLIENT_SECRET"),
        "settings": {"server_url": _issuer, "oauth_pkce_enabled": True, "scope": _scopes},
    }
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_provider]}}
SOCIALACCOUNT_LOGIN_ON_GET = True  # A form that leaves for the provider would break form-action.

# MCP clients sign in to the gateway by OAuth.
IDP_OIDC_ADAPTER = "agentstate.http.mcp_clients.Adapter"
IDP_OIDC_SCOPE_CHOICES = [("tools", "Use toolboxes")]
IDP_OIDC_DEFAULT_SCOPES = ["tools"]
IDP_OIDC_DCR_ENABLED, IDP_OIDC_DCR_REQUIRES_INITIAL_ACCESS_TOKEN = True, False
IDP_OIDC_RATE_LIMITS = {"client_registration": "60/m/ip"}
IDP_OIDC_REFRESH_TOKEN_EXPIRES_IN = 90 * 86_400

_site = urlsplit(AGENTSTATE_URL)
if _site.scheme not in {"http", "https"} or not _site.hostname:
    raise ImproperlyConfigured("AGENTSTATE_URL should look like https://agents.example.com.")
ALLOWED_HOSTS = ["127.0.0.1", "localhost", _site.hostname]
CSRF_TRUSTED_ORIGINS = [f"{_site.scheme}://{_site.netloc}"]
if _site.scheme == "https":  # A proxy in front ends TLS, and says so.
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_REDIRECT_EXEMPT = ["^metrics$"]
    SECURE_HSTS_SECONDS = 365 * 86_400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
SESSION_COOKIE_NAME = "agentstate_session"
CSRF_COOKIE_NAME = "agentstate_csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "agentstate.web.common.pages.stale_form"
DATA_UPLOAD_MAX_MEMORY_SIZE = 16 * 2**20
_OUR_OWN = ["script-src", "style-src", "img-src", "connect-src", "form-action"]
_NOTHING = ["default-src", "base-uri", "frame-ancestors"]
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": dict.fromkeys(_NOTHING, ("'none'",)) | dict.fromkeys(_OUR_OWN, ("'self'",))
}

# Pages on these origins may call the APIs, with a key or a token but never with a cookie.

CORS_ALLOWED_ORIGINS = env.parsed(
    "AGENTSTATE_CORS_ORIGINS",
    lambda value: [*map(env.origin, env.words(value))],
    "origins such as https://shop.example.com",
)
CORS_URLS_REGEX = r"^/(api/v1|v1|ag-ui|langgraph)/"
CORS_ALLOW_HEADERS = ["authorization", "*"]  # SDKs add their own. The star leaves out that one.
CORS_EXPOSE_HEADERS = ["*"]

# Email is off until EMAIL_URL names a server.

_mail = urlsplit(env.text("EMAIL_URL"))
if _mail.scheme not in {"", "smtp", "smtp+tls", "smtps"} or (_mail.path and not _mail.hostname):
    raise ImproperlyConfigured("EMAIL_URL should look like smtp+tls://USER:PASSWORD@HOST:PORT.")
EMAIL_HOST = _mail.hostname or ""
EMAIL_USE_TLS = _mail.scheme == "smtp+tls"
EMAIL_USE_SSL = _mail.scheme == "smtps"
EMAIL_PORT = env.parsed("EMAIL_URL", lambda url: urlsplit(url).port, "a URL with a valid port") or (
    587 if EMAIL_USE_TLS else 465 if EMAIL_USE_SSL else 25
)
EMAIL_HOST_USER = unquote(_mail.username or "")
EMAIL_HOST_PASSWORD = unquote(_mail.password or "")
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = env.text("EMAIL_FROM")

# REST API

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["agentstate.api.authentication.KeyAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["agentstate.api.wire.Parser"],
    "DEFAULT_RENDERER_CLASSES": ["agentstate.api.wire.Renderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "agentstate.api.wire.Negotiation",
    "DEFAULT_PAGINATION_CLASS": "agentstate.api.pagination.Cursors",
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "agentstate.api.errors.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "agentstate",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "POSTPROCESSING_HOOKS": [
        "drf_spectacular.hooks.postprocess_schema_enums",
        "agentstate.api.errors.describe_errors",
    ],
    "ENUM_NAME_OVERRIDES": {
        "RunStatus": "agentstate.runtime.transitions.RunStatus",
        "CallStatus": "agentstate.runtime.transitions.CallStatus",
        "ImportStatus": "agentstate.conversations.models.Import.Status",
        "DocumentStatus": "agentstate.documents.models.Version.Status",
        "ScheduleStatus": "agentstate.runtime.models.Schedule.Status",
        "ApprovalStatus": "agentstate.approvals.models.Status",
        "ActivityKind": "agentstate.approvals.models.Activity.Kind",
        "StandingApprovalStatus": "agentstate.approvals.models.StandingApproval.State",
        "SpotCheck": ["due", "fine", "objected"],
        "MemoryKind": "agentstate.memory.models.Kind",
    },
}

# Celery only carries hints (docs/architecture.md), so a send fails at once rather than waits.

CELERY_BROKER_URL, CELERY_BROKER_USE_SSL = env.parsed(
    "REDIS_URL", valkey.for_celery, "like redis://:PASSWORD@HOST:PORT/0"
)
CELERY_BROKER_TRANSPORT_OPTIONS = {
    "ack_emulation": False,
    "max_retries": 0,
    "socket_connect_timeout": 1,
    "socket_timeout": 2,
}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_TASK_DEFAULT_QUEUE = "agentstate"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False
# It concerns only tasks that are acknowledged late, which ours are not. Unset, Celery warns.
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = True
CELERY_WORKER_CONSUMER = "agentstate.server.celery:Consumer"
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_REDIRECT_STDOUTS = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"()": "agentstate.server.logs.TextFormatter"},
        "json": {"()": "agentstate.server.logs.JsonFormatter"},
    },
    "handlers": {
        "stderr": {
            "class": "logging.StreamHandler",
            "formatter": env.choice("AGENTSTATE_LOG_FORMAT", "text", "json"),
        }
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "agentstate": {"level": env.choice("AGENTSTATE_LOG_LEVEL", "warning", "info").upper()},
        "django": {"handlers": [], "level": "ERROR"},
        "wordfreq": {"level": "ERROR"},  # It warns when it uses a related language's list.
        "django.security.RequestDataTooBig": {"level": "CRITICAL"},  # The sender is told.
    },
}
