"""What Celery runs: the periodic tasks, and the jobs that people start."""
