"""Every setting, with its default. The manual's page of settings is made from this."""

from typing import NamedTuple


class Variable(NamedTuple):
    meaning: str
    default: str = ""
    otherwise: str = ""  # What holds if it is unset, where that is worked out as the server starts.


GROUPS = {
    "Agents and models": {
        "AGENTSTATE_AGENTS": Variable("Your agents' files or modules, separated by `:`."),
        "AGENTSTATE_MODEL": Variable("The model of each agent that names none."),
        "AGENTSTATE_EMBEDDINGS": Variable(
            "Recall's model: one that fastembed knows, `bert:NAME` (on Hugging Face or in a "
            "folder), `openai:NAME` or `none`.",
            "Xenova/all-MiniLM-L6-v2",
        ),
        "AGENTSTATE_MULTILINGUAL_EMBEDDINGS": Variable(
            "The model for documents, and for members who write in another language than English. "
            "If you set `AGENTSTATE_EMBEDDINGS`, its default is `none`.",
            "bert:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        ),
        "AGENTSTATE_RERANKER": Variable(
            "A BERT cross-encoder for searches of memory, or `none`. It is off with no embeddings.",
            "cross-encoder/ms-marco-MiniLM-L6-v2",
        ),
        "AGENTSTATE_EMBEDDINGS_URL": Variable(
            "The endpoint for `openai:NAME`.", otherwise="`OPENAI_BASE_URL`"
        ),
        "AGENTSTATE_EMBEDDINGS_KEY": Variable(
            "That endpoint's key.", otherwise="`OPENAI_API_KEY`, if the address is unset too"
        ),
        "AGENTSTATE_DISTIL_AFTER": Variable("Seconds of quiet before a chat is distilled.", "600"),
    },
    "Storage": {
        "AGENTSTATE_DATA": Variable(
            "The folder for the embedded database, files and generated secrets.",
            otherwise="`~/.local/share/agentstate`",
        ),
        "DATABASE_URL": Variable("Your PostgreSQL.", otherwise="embedded"),
        "AGENTSTATE_DATABASE_PASSWORD_FROM": Variable(
            "A `module:function` that gives the password for each new connection."
        ),
        "REDIS_URL": Variable(
            "Your Valkey or Redis: `redis://`, `rediss://` or `unix:///PATH?db=N`. "
            "`?ssl_ca_certs=FILE` names your own authority. Give each installation its own "
            "database number.",
            otherwise="embedded",
        ),
        "AGENTSTATE_STORAGE": Variable(
            "A folder or `s3://BUCKET/PREFIX`. S3 needs the extra `s3` and the usual `AWS_*` "
            "variables, with `AWS_ENDPOINT_URL` for a compatible server.",
            otherwise="`files` in the data folder",
        ),
        "AGENTSTATE_CACHE": Variable(
            "Where downloaded programs and models go. As root, PostgreSQL runs as `nobody`, who "
            "must be able to read it.",
            otherwise="`~/.cache/agentstate`; as root, `/var/cache/agentstate`",
        ),
    },
    "Network and keys": {
        "AGENTSTATE_URL": Variable(
            "The address that people use. With `https`, cookies are secure.",
            "http://127.0.0.1:8000",
        ),
        "AGENTSTATE_PROXIES": Variable("How many proxies stand in front of the web server."),
        "AGENTSTATE_CORS_ORIGINS": Variable("The origins whose pages may call the APIs."),
        "AGENTSTATE_WEBHOOK_NETWORKS": Variable(
            "Private networks, such as `10.2.0.0/16`, that webhooks, connected models and added "
            "MCP servers may be in."
        ),
        "AGENTSTATE_SECRET_KEY": Variable(
            "Django's secret key.", otherwise="`secret_key` in the data folder's `config.json`"
        ),
        "AGENTSTATE_ENCRYPTION_KEYS": Variable(
            "Long random texts that encrypt secrets, newest first.", otherwise="the secret key"
        ),
        "EMAIL_URL": Variable("`smtp://`, `smtp+tls://` or `smtps://USER:PASSWORD@HOST:PORT`."),
        "EMAIL_FROM": Variable("The sender of emails.", "agentstate@localhost"),
        "AGENTSTATE_SLACK_URL": Variable("Slack's Web API.", "https://slack.com/api/"),
    },
    "Single sign-on": {
        "AGENTSTATE_OIDC_ISSUER": Variable("The OpenID Connect provider."),
        "AGENTSTATE_OIDC_CLIENT_ID": Variable("From the provider."),
        "AGENTSTATE_OIDC_CLIENT_SECRET": Variable("From the provider."),
        "AGENTSTATE_OIDC_ROLES": Variable("Each role's group, as in `admin=ops,user=*`."),
        "AGENTSTATE_OIDC_ORGANISATION": Variable("Where new members go.", "default"),
        "AGENTSTATE_OIDC_GROUPS_CLAIM": Variable("The claim that lists groups.", "groups"),
        "AGENTSTATE_OIDC_SCOPES": Variable("What is asked for.", "openid profile email"),
    },
    "Running": {
        "AGENTSTATE_MAX_RUNS": Variable("An organisation's runs at work at once.", "225"),
        "AGENTSTATE_MAX_REQUESTS": Variable("An organisation's requests a minute.", "60000"),
        "AGENTSTATE_MAX_CUSTOMER_REQUESTS": Variable("A customer's requests a minute.", "600"),
        "AGENTSTATE_LEASE_SECONDS": Variable(
            "How long a silent worker keeps its work. Give every process the same.", "6"
        ),
        "AGENTSTATE_IDLE_SECONDS": Variable(
            "Seconds without use before the scheduler lets the database sleep.", "30"
        ),
        "AGENTSTATE_METRICS_TOKEN": Variable("The bearer token for `/metrics`."),
        "OTEL_EXPORTER_OTLP_ENDPOINT": Variable("Where traces go. It needs the extra `otel`."),
        "AGENTSTATE_LOG_FORMAT": Variable(
            "`text` or `json`.", otherwise="`text` under `up`, else `json`"
        ),
        "AGENTSTATE_LOG_LEVEL": Variable("`warning` or `info`.", "warning"),
    },
}
VARIABLES = {name: variable for group in GROUPS.values() for name, variable in group.items()}
