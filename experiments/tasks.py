"""Every Celery task, and when it runs. Tasks find their work in the database, so a lost or doubled
message is harmless. Those named `experiments.live.*` have a queue of their own."""

from typing import Any

SCHEDULE: dict[str, dict[str, Any]] = {}
