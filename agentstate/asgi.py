from django.core.asgi import get_asgi_application

import agentstate.celery  # noqa: F401  Views send tasks through it.

application = get_asgi_application()
