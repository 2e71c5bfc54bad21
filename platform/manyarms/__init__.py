"""The site: settings, URLs, ASGI entry, Celery app, command line and embedded PostgreSQL."""
