"""Imported only by the process from which runtime.engine.isolation forks its children."""

import gc
import os
import signal

import django
from django.conf import settings

from agentstate.server import startup

startup.collect_garbage_less_often()
# A child ends with its worker, which may have calls to finish first.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
# Each child would leave files of metrics behind.
os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)
# A child should not hold a connection while its tool waits.
settings.DATABASES["default"]["OPTIONS"]["pool"] |= {"min_size": 0, "max_size": 2, "max_idle": 1}
django.setup()

from agentstate.server import celery, processes  # noqa: E402, F401

processes.load_agents()
gc.freeze()  # Or a collection in a child would copy every page.
