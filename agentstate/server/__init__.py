"""The processes: ASGI, workers, the scheduler, their supervisor and the embedded services."""
