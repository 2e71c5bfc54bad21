"""Projects an embedding's vectors to policies' features, as nearly as before as it can."""

import numpy as np

from allocation.base.similarity import rotation
from allocation.base.types import Floats32
from experiments.catalogue import embeddings
from experiments.catalogue.embeddings import STORED
from experiments.core import sql
from experiments.models.embeddings import LateVector, Version

# How many features policies get from a vector. LinUCB's cost grows with the square of this.
FEATURES = 16
# The most vectors, and the most numbers in them, that the projection is worked out from.
SAMPLE, SAMPLE_NUMBERS = 20_000, 5_000_000
# The share of the old features' variance that the new must reproduce, or models are refitted.
AGREEMENT = 0.9


def align(version: Version) -> list[LateVector]:
    """Set a new version's `basis` and `space`. Returns the vectors to carry over from the old."""
    trained, old = embeddings.opened(version), version.embedding.current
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
    return carried


def _aligned(vectors: Floats32, features: Floats32) -> Floats32 | None:
    """The projection that gives the old features back from retrained vectors, if one does."""
    count, dimensions = vectors.shape
    if count < 2 * dimensions or dimensions < features.shape[1]:
        return None
    basis = rotation(vectors, features)
    error = np.square(vectors @ basis - features).mean(axis=0).sum()
    return basis if error <= (1 - AGREEMENT) * features.var(axis=0).sum() else None


def _carried(old: Version, new: Version, before: Floats32, after: Floats32) -> list[LateVector]:
    """Vectors for shown items that have since been retired, so past lists can be measured."""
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
