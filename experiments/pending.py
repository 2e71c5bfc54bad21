"""Whether a frequent task could have anything to do, in one cheap query.

Sending and running a task costs over ten times as much, and an idle site would do it six times a
second. Each query may say yes too often, but must cover all the work that its task looks for.
"""

from django.utils import timezone

from experiments import sql

_SOURCES = {
    "experiments.live.absorb": [
        # Through the index: after a rush, the table is mostly dead rows.
        "(SELECT FROM touch ORDER BY phase_id LIMIT 1) first",
        "experiments_series WHERE next_close_at <= %(now)s",
    ],
    "experiments.results": [
        "experiments_result WHERE due_at <= %(now)s",
        "experiments_experiment WHERE state = 'running' AND auto_rollout IS NOT NULL",
        "experiments_rollout",
        "experiments_arm WHERE withdrawn_at IS NULL AND expires_at <= %(now)s",
    ],
    "experiments.resume": [
        "experiments_job WHERE state IN ('queued', 'running')",
        "experiments_policymodel WHERE stale",
    ],
    "experiments.reports.send": [
        "experiments_alert WHERE queued_at IS NULL",
        "reports_reportsubscription WHERE next_at <= %(now)s",
        "reports_delivery WHERE state = 'pending' AND next_attempt_at <= %(now)s",
    ],
    "experiments.ranking.judge_due": ["experiments_bucket WHERE policy->>'name' = 'interleave'"],
    "experiments.recall.build": ["experiments_bucket WHERE recall IS NOT NULL", "recall_shelf"],
}
QUERIES = {
    task: "SELECT " + " OR ".join(f"EXISTS (SELECT FROM {source})" for source in sources)
    for task, sources in _SOURCES.items()
}


def may_have_work(task: str) -> bool:
    return task not in QUERIES or bool(sql.value(QUERIES[task], {"now": timezone.now()}))
