from typing import Any

from celery import shared_task

from experiments import sql
from experiments.ranking import services, verdicts

SCHEDULE: dict[str, dict[str, Any]] = {
    "train-rankers": {"task": "experiments.ranking.train_due", "schedule": 10.0},
    "judge-interleaving": {"task": "experiments.ranking.judge_due", "schedule": 2.0},
}


@shared_task(name="experiments.ranking.train_due")
def train_due() -> None:
    sql.run_alone("train rankers", services.train_due)


@shared_task(name="experiments.ranking.judge_due")
def judge_due() -> None:
    sql.run_alone("judge interleaving", verdicts.judge_due)
