"""The Celery worker that runs heads, and the process that sends webhooks."""
