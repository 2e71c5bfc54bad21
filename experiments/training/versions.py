"""Numbers, saves and prunes the trained versions of embeddings and rankers."""

from typing import TypeVar

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from experiments.core import artifacts
from experiments.core.jobs import OPEN, Cancelled
from experiments.models import Bucket, Job
from experiments.models.embeddings import Embedding, LateVector, Version
from experiments.models.rankers import RankerVersion

V = TypeVar("V", Version, RankerVersion)

# An embedding's latest versions that keep their files, for processes that are still loading them.
WITH_FILES = 2
EMBEDDINGS_LISTED, RANKERS_LISTED = 50, 200


def next_number(owner: Embedding | Bucket) -> int:
    return (owner.versions.values_list("number", flat=True).first() or 0) + 1


def save(version: Version | RankerVersion, job: Job) -> None:
    """Store a job's version. If the job was cancelled, this undoes the caller's transaction."""
    if not Job.objects.filter(pk=job.pk, state__in=OPEN).exists():
        raise Cancelled
    version.save()


def hold(version: Version, job: Job) -> None:
    """Keep an embedding's version from being pruned until the job ends, however that happens."""
    job.params["holds"] = version.pk
    job.save(update_fields=["params"])


def prune() -> None:
    """Delete old versions and unused files, but none that an experiment, ranker or job needs."""
    out_of_service = RankerVersion.objects.exclude(state=RankerVersion.State.SERVING)
    _behind(out_of_service, "bucket", RANKERS_LISTED).delete()
    holding = Job.objects.filter(state__in=OPEN, params__has_key="holds")
    others = Version.objects.exclude(pk__in=list(holding.values_list("params__holds", flat=True)))
    free = artifacts.unheld(others, but=LateVector)
    old = _behind(free, "embedding", WITH_FILES).exclude(artifact=None)
    with transaction.atomic():
        LateVector.objects.filter(version__in=old).delete()
        old.update(artifact=None)
    _behind(free, "embedding", EMBEDDINGS_LISTED).delete()
    artifacts.prune()


def _behind(versions: QuerySet[V], owner: str, count: int) -> QuerySet[V]:
    """Those that are not among their owner's latest `count`."""
    newer = {owner: OuterRef(owner), "number__gte": OuterRef("number") + count}
    return versions.filter(Exists(versions.model.objects.filter(**newer)))
