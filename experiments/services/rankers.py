"""Starts a ranker's training, on request or when it is due."""

from datetime import timedelta

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from allocation import info_of, names_where, settings_of
from experiments.catalogue.rankers import serving_version
from experiments.core import jobs
from experiments.core.audit import Actor, audit
from experiments.core.errors import Conflict, Refused
from experiments.learning.publishing import SERVING_STATES
from experiments.logs.dirty import EARLIEST
from experiments.models import Bucket, Job
from experiments.models.rankers import RankerVersion
from experiments.results.ranker_shapes import Layers
from experiments.services.locking import lock_live
from experiments.services.ranker_examples import ImpressionLog
from experiments.services.ranker_targets import Target, check_extra, target_of

KIND = "ranker"
# Fewer new impressions than this are not worth a version.
MIN_NEW_ROWS = 200
RETRY = timedelta(minutes=5)


def jobs_of(bucket: Bucket) -> QuerySet[Job]:
    return bucket.experiment.jobs.filter(kind=KIND, params__bucket=bucket.pk)


def ready(bucket: Bucket) -> ImpressionLog:
    """What the bucket can be trained on. Raises `Refused` with the reason if it cannot be."""
    from allocation.ranking.versions import MAX_ROWS, MIN_ROWS, shortage

    if not info_of(bucket.policy).trained:
        raise Conflict("bucket", f"Only the model policy is trained, not {bucket.policy['name']}.")
    check_extra()
    log = ImpressionLog(bucket, target_of(bucket.experiment, bucket.policy))
    # The first look is cheap, and is enough wherever rewards are not rare.
    for enough in (MIN_ROWS, MAX_ROWS):
        if (problem := shortage(*log.count(EARLIEST, enough))) is None:
            return log
    raise Conflict("", str(problem))


@transaction.atomic
def training_start(*, bucket: Bucket, layers: Layers, actor: Actor | None) -> Job:
    """With no actor it is the schedule's doing, which the audit log leaves out."""
    experiment = bucket.experiment
    target = ready(bucket).target
    lock_live(experiment)
    if jobs_of(bucket).filter(state__in=jobs.OPEN).exists():
        raise Conflict("bucket", "It is being trained already.")
    if layers == "upper" and not _is_for(serving_version(bucket), target):
        raise Conflict("layers", "No version serves with these settings yet. Train all layers.")
    if actor is not None:
        after = {"layers": layers}
        audit(
            actor=actor,
            action="ranker.trained",
            experiment=experiment,
            target=bucket.key,
            after=after,
        )
    # The versions are the record of earlier runs.
    jobs_of(bucket).filter(finished_at__lt=timezone.now() - timedelta(days=1)).delete()
    params = {"bucket": bucket.pk, "layers": layers}
    return jobs.job_start(
        project=experiment.project, kind=KIND, params=params, experiment=experiment
    )


def train_due() -> None:
    trained = names_where(lambda info: info.trained)
    buckets = Bucket.objects.filter(policy__name__in=trained, experiment__state__in=SERVING_STATES)
    for bucket in buckets.select_related("experiment__project"):
        try:
            if layers := _due(bucket):
                training_start(bucket=bucket, layers=layers, actor=None)
        except Refused:
            continue  # The page and the API give the reason.


def _due(bucket: Bucket) -> Layers | None:
    from allocation.ranking.versions import MAX_ROWS

    now, job = timezone.now(), jobs_of(bucket).first()
    if job and job.state != Job.State.DONE and now < (job.finished_at or now) + RETRY:
        return None
    target, settings = target_of(bucket.experiment, bucket.policy), settings_of(bucket.policy)
    versions = bucket.versions.defer("data")
    last, full = versions.first(), versions.filter(layers=RankerVersion.Layers.ALL).first()
    if last is None or full is None or not _is_for(full, target):
        return "all"
    log = ImpressionLog(bucket, target)
    if log.count(last.read_until, MIN_NEW_ROWS)[0] < MIN_NEW_ROWS:
        return None
    if (now - full.created_at).total_seconds() >= settings["train_seconds"]:
        return "all"
    # A young bucket's log grows far faster than any schedule.
    if 2 * full.rows < MAX_ROWS and log.count(full.read_until, full.rows)[0] >= full.rows:
        return "all"
    if (now - last.created_at).total_seconds() < settings["refresh_seconds"]:
        return None
    return "upper" if _is_for(serving_version(bucket), target) else "all"


def _is_for(version: RankerVersion | None, target: Target) -> bool:
    """One that has lost its embedding's files must be trained afresh."""
    if version is None or (version.embedding and version.embedding.artifact_id is None):
        return False
    return msgspec.convert(version.target, Target) == target
