"""Tell every serving process that something changed. PostgreSQL delivers it at the commit."""

from typing import Literal

from experiments import sql

CHANNEL = "manyarms"

# Followed by the id of an experiment (settings, arms or epoch), a bucket or a project.
Subject = Literal["experiment", "model", "keys", "items"]


def notify(subject: Subject, pk: int) -> None:
    sql.execute(
        "SELECT pg_notify(%(channel)s, %(text)s)", {"channel": CHANNEL, "text": f"{subject}:{pk}"}
    )
