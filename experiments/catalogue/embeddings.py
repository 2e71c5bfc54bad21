"""Which version of an embedding is in use, and its vectors."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from uuid import UUID

import numpy as np
from django.db.models import F, Max
from numpy.typing import NDArray

from allocation import PolicyError, embeddings
from allocation.base.types import Floats32
from allocation.extras import MissingExtra
from allocation.recall.space import Space
from experiments.core import artifacts, sql
from experiments.models import Experiment
from experiments.models.embeddings import Version

STORED = np.dtype("<f4")
# What opening an artifact may raise.
UNREADABLE = (artifacts.Gone, PolicyError, MissingExtra, OSError)


def version_of(project_id: int, key: str) -> Version | None:
    """The current version of the embedding of this key, or None until it has been trained."""
    versions = Version.objects.filter(embedding__project=project_id, embedding__key=key)
    return versions.filter(embedding__current=F("pk")).first() if key else None


def used_by(experiment: Experiment) -> Version | None:
    """The experiment's pinned version, which its ILAD and its arms' features come from."""
    return Version.objects.filter(pins=experiment.pk).first() if experiment.embedding else None


def opened(version: Version) -> embeddings.Embedding:
    """The version's trained files, memory-mapped and shared by the threads of a process."""
    return _opened(version.artifact_id)


def basis_of(version: Version) -> Floats32:
    """The matrix that projects a vector to the few numbers that policies take as features."""
    return unpacked([version.basis], len(version.basis) // STORED.itemsize // version.dimensions)


def reduced(keys: Sequence[str], matrix: NDArray[Any], basis: Floats32) -> dict[str, list[float]]:
    """The features that policies take from the keys' vectors, for those that are not all zeros."""
    features = (matrix @ basis).astype(float).round(4).tolist()
    return {keys[row]: features[row] for row in np.flatnonzero(matrix.any(axis=1)).tolist()}


class VersionSpace(Space):
    """A version with its late vectors and its basis. Using it makes no query."""

    def __init__(self, version: Version) -> None:
        late = list(version.late.filter(carried=False).order_by("pk").values_list("key", "vector"))
        vectors = unpacked([vector for _, vector in late], version.dimensions)
        super().__init__(opened(version), [key for key, _ in late], vectors)
        self.basis = basis_of(version)


def space_of(version: Version) -> VersionSpace:
    """The version, ready to serve from. It is the same object until its late vectors change."""
    # By the newest row and not the count, since an edited item's row is replaced.
    return _space(version, version.late.aggregate(newest=Max("pk"))["newest"])


def vectors_in(version: Version, keys: Sequence[str]) -> Floats32:
    """Each key's vector, trained or late, or zeros if it has none."""
    matrix = opened(version).vectors_of(keys)
    if missing := np.flatnonzero(~matrix.any(axis=1)).tolist():
        found = sql.rows(
            """SELECT key, vector FROM items_latevector
            WHERE version_id = %(version)s AND key = ANY(%(keys)s::text[])""",
            {"version": version.pk, "keys": sql.as_array([keys[row] for row in missing])},
        )
        late = dict(found)
        rows = [row for row in missing if keys[row] in late]
        matrix[rows] = unpacked([late[keys[row]] for row in rows], version.dimensions)
    return matrix


def unpacked(stored: Sequence[bytes | memoryview], dimensions: int) -> Floats32:
    return np.frombuffer(b"".join(stored), STORED).reshape(-1, dimensions)


@lru_cache(maxsize=8)
def _opened(artifact_id: UUID | None) -> embeddings.Embedding:
    return embeddings.load_embedding(artifacts.folder(artifact_id))


@lru_cache(maxsize=8)
def _space(version: Version, newest_late: int | None) -> VersionSpace:
    return VersionSpace(version)
