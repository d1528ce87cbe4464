from celery import Celery

app = Celery("agentstate", include=["agentstate.runtime.engine.tasks"], fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
