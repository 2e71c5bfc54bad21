from django.apps import AppConfig


class PlatformConfig(AppConfig):
    name = "manyarms"

    def ready(self) -> None:
        # Tasks find their broker through the default app, in whichever thread queues them.
        from manyarms.celery import app

        app.set_default()
