"""Background work other than runs. A row is the truth, and a Celery message only points to it."""
