"""Swapping in a trained version, and letting old ones go."""

import numpy as np
from django.db import transaction
from django.db.models import F

from allocation.base.similarity import rotation
from allocation.base.types import Singles
from experiments.catalogue import embeddings
from experiments.catalogue.embeddings import STORED
from experiments.core import artifacts, sql
from experiments.core.jobs import OPEN, Cancelled
from experiments.core.notices import notify
from experiments.models import Job
from experiments.models.embeddings import Artifact, Embedding, LateVector, Version

# LinUCB's cost grows with the square of this.
FEATURES = 16
# The most vectors, and the most numbers in them, that the projection is worked out from.
SAMPLE, SAMPLE_NUMBERS = 20_000, 5_000_000
# The share of the old features' variance that the new must reproduce, or models are refitted.
AGREEMENT = 0.9
# Versions whose files stay, for processes that are still loading them, and whose figures stay.
WITH_FILES, LISTED = 2, 50


def publish(version: Version, job: Job, sequences: Artifact | None) -> None:
    """Make it the current one. Readers see all of the old version or all of the new."""
    trained, old = embeddings.opened(version), version.embedding.current
    version.dimensions, version.items = trained.dimensions, len(trained.keys)
    version.figures |= {name: trained.summary()[name] for name in ("index", "recall")}
    count = min(SAMPLE, SAMPLE_NUMBERS // version.dimensions)
    rows = np.random.default_rng(0).permutation(version.items)[:count]
    sample = np.array(trained.vectors[rows])
    basis = np.linalg.svd(sample, full_matrices=len(sample) < FEATURES).Vh[:FEATURES].T
    carried: list[LateVector] = []
    if old:
        before = embeddings.vectors_in(old, trained.keys.at(rows))
        shared = before.any(axis=1)
        aligned = _aligned(sample[shared], before[shared] @ embeddings.basis_of(old))
        if aligned is not None:
            basis, version.space = aligned, old.space
        carried = _carried(old, version, before[shared], sample[shared])
    version.basis = basis.astype(STORED).tobytes()
    with transaction.atomic():
        embedding = Embedding.objects.select_for_update(no_key=True).filter(pk=version.embedding_id)
        if not (embedding.first() and Job.objects.filter(pk=job.pk, state__in=OPEN).exists()):
            raise Cancelled
        version.number = old.number + 1 if old else 1
        version.save()
        LateVector.objects.bulk_create(carried, 5000)
        embedding.update(current=version)
        if sequences:
            embedding.update(sequences=sequences)
        announce(version)


def announce(version: Version) -> None:
    embedding = version.embedding
    naming = embedding.project.experiments.filter(embedding=embedding.key)
    for pk in naming.values_list("pk", flat=True):
        notify("learnt", pk)


def hold(version: Version, job: Job) -> None:
    """Keep it whole until the job ends, however that happens."""
    job.params["holds"] = version.pk
    job.save(update_fields=["params"])


def prune() -> None:
    """A version that an experiment, a ranker or an open job points at stays whole."""
    holding = Job.objects.filter(state__in=OPEN, params__has_key="holds")
    others = Version.objects.exclude(pk__in=list(holding.values_list("params__holds", flat=True)))
    free = artifacts.unheld(others, but=LateVector)
    newest = F("embedding__current__number")
    old = free.filter(number__lte=newest - WITH_FILES).exclude(artifact=None)
    with transaction.atomic():
        LateVector.objects.filter(version__in=old).delete()
        old.update(artifact=None)
    free.filter(number__lte=newest - LISTED).delete()
    artifacts.prune()


def _aligned(vectors: Singles, features: Singles) -> Singles | None:
    """A retrained space is turned. This is the projection that gives the old features back."""
    count, dimensions = vectors.shape
    if count < 2 * dimensions or dimensions < features.shape[1]:
        return None
    basis = rotation(vectors, features)
    error = np.square(vectors @ basis - features).mean(axis=0).sum()
    return basis if error <= (1 - AGREEMENT) * features.var(axis=0).sum() else None


def _carried(old: Version, new: Version, before: Singles, after: Singles) -> list[LateVector]:
    """Items that were shown and have since been retired still need a place, for past lists."""
    shown = sql.rows(
        """SELECT DISTINCT t.item FROM items_use u
        JOIN experiments_experiment x ON x.id = u.experiment_id AND x.state <> 'stopped'
        JOIN experiments_phase p ON p.experiment_id = x.id
        JOIN experiments_series s ON s.phase_id = p.id
        JOIN item_tally t ON t.series_id = s.id AND t.hour = '-infinity'
        WHERE u.version_id = %(version)s""",
        {"version": old.pk},
    )
    keys = [key for (key,) in shown]
    lost = [keys[row] for row in np.flatnonzero(embeddings.opened(new).keys.rows(keys) < 0)]
    if not lost or not len(before):
        return []
    moved = (embeddings.vectors_in(old, lost) @ rotation(before, after)).astype(STORED)
    return [
        LateVector(version=new, key=key, vector=vector.tobytes(), carried=True)
        for key, vector in zip(lost, moved, strict=True)
        if vector.any()
    ]
