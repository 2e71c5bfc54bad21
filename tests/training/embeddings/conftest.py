from pathlib import Path
from subprocess import Popen

import pytest

from experiments.core import sql
from experiments.training import trainer
from experiments.worker.jobs import job_run
from tests.support.team import admin, api, project

__all__ = ["admin", "api", "project"]


@pytest.fixture
def run_jobs(project, monkeypatch):
    """Runs the waiting jobs inside the test's transaction, and the trainer in its process."""

    def in_process(command, **_):
        trainer.work(Path(command[-1]))
        return Popen(["true"])

    monkeypatch.setattr(trainer, "Popen", in_process)
    monkeypatch.setattr(sql, "aside", lambda action: action())

    def run():
        for job in project.jobs.filter(state="queued").order_by("pk"):
            job_run(job.pk)
        return project.jobs.first()

    return run
