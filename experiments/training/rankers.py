"""The job that trains a version of a ranker, and puts it into service if it is no worse."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache

import msgspec
import numpy as np
from django.db import transaction
from django.db.models import F

from allocation import Arm, PolicyError
from allocation.ranking.examples import Examples
from allocation.ranking.versions import MAX_REFRESHED, MAX_ROWS, train
from experiments.catalogue.arms import arms_since
from experiments.catalogue.embeddings import version_of
from experiments.catalogue.rankers import network_of, serving_version, vectors_of
from experiments.core import sql
from experiments.core.errors import Conflict, Refused
from experiments.core.jobs import Progress
from experiments.core.notices import notify
from experiments.models import Bucket, Job, PolicyModel
from experiments.models.embeddings import Version
from experiments.models.rankers import RankerVersion
from experiments.results.ranker_shapes import HeldOut, VersionView
from experiments.services.ranker_status import version_view
from experiments.services.ranker_targets import Target
from experiments.services.rankers import ready
from experiments.training import versions

READING = 0.2  # The share of the progress bar that reading the log takes.
State = RankerVersion.State


def run_training(job: Job, progress: Progress) -> VersionView:
    bucket = Bucket.objects.filter(pk=job.params["bucket"]).select_related("experiment").first()
    if bucket is None:
        raise Conflict("", "Its bucket is gone.")
    upper_only = job.params["layers"] == RankerVersion.Layers.UPPER
    most = MAX_REFRESHED if upper_only else MAX_ROWS
    with sql.snapshot():
        log, shown = ready(bucket), []
        for one in log.latest(most):
            shown.append(one)
            progress(READING * min(len(shown) * len(one.arms) / most, 1))
    examples, target = Examples(reversed(shown), _arms_of(bucket)), log.target
    rival = serving_version(bucket)
    serving = network_of(rival) if rival else None
    if not (rival and serving and msgspec.convert(rival.target, Target).predicts_as(target)):
        rival = serving = None
    # An embedding that has no version yet is left out until all layers are next trained.
    embedding = version_of(job.project_id, target.embedding or "")
    if rival and upper_only:
        embedding = rival.embedding
    if embedding:
        versions.hold(embedding, job)
    number = versions.next_number(bucket)
    try:
        trained = train(
            target.objective,
            examples,
            serving=serving,
            serving_until=rival.learnt_until.timestamp() if rival else -np.inf,
            upper_only=upper_only,
            vectors=vectors_of(embedding),
            seed=number,
            progress=lambda share: progress(READING + (1 - READING) * share),
        )
    except PolicyError as error:
        raise Refused("", error.message) from None
    trained.network.version = number
    figures = HeldOut(
        trained.held_out, *trained.figures, rival.number if rival else None, *trained.rival[:2]
    )
    version = RankerVersion(
        bucket=bucket,
        number=number,
        state=State.REJECTED,
        layers=job.params["layers"],
        target=msgspec.to_builtins(target),
        figures=msgspec.to_builtins(figures),
        rows=trained.rows,
        learnt_until=datetime.fromtimestamp(examples.at[-trained.held_out - 1], UTC),
        read_until=log.until,
    )
    if trained.passed:
        version.state, version.embedding = State.SERVING, embedding
        version.data = trained.network.dumps()
    _publish(version, job)
    return version_view(version)


def _arms_of(bucket: Bucket) -> Callable[[str], Arm]:
    stored = {row.arm.key: row.arm for row in arms_since(bucket.experiment, -1)}
    return cache(lambda key: stored.get(key) or Arm(key))


@transaction.atomic
def _publish(version: RankerVersion, job: Job) -> None:
    bucket = version.bucket
    whole = Version.objects.exclude(artifact=None).select_for_update(no_key=True)
    if version.embedding_id and not whole.filter(pk=version.embedding_id).first():
        raise Conflict("", "The embedding that it was trained on is gone.")
    if version.state == State.SERVING:
        replaced = bucket.versions.filter(state=State.SERVING)
        replaced.update(state=State.REPLACED, data=b"", embedding=None)
        PolicyModel.objects.get_or_create(bucket=bucket)
        PolicyModel.objects.filter(bucket=bucket).update(version=F("version") + 1)
        notify("learnt", bucket.experiment_id)
    versions.save(version, job)
