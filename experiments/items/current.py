"""Which version of an embedding is in use, and where its files are."""

from pathlib import Path

import numpy as np
from django.db.models import F
from numpy.typing import NDArray

from experiments import artifacts
from experiments.items.models import Version

STORED = np.dtype("<f4")


def version_of(project_id: int, key: str) -> Version | None:
    """None until the embedding of this key has been trained."""
    versions = Version.objects.filter(embedding__project=project_id, embedding__key=key)
    return versions.filter(embedding__current=F("pk")).first() if key else None


def folder_of(version: Version) -> Path:
    if version.artifact_id is None:
        raise artifacts.Gone(version.pk)
    return artifacts.folder(version.artifact_id)


def late_vectors(version: Version) -> tuple[list[str], NDArray[np.float32]]:
    """Items that arrived after training, and a row for each."""
    found = list(version.late.order_by("pk").values_list("key", "vector"))
    packed = np.frombuffer(b"".join(vector for _, vector in found), STORED)
    return [key for key, _ in found], packed.reshape(-1, version.dimensions)
