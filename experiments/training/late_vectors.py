"""Gives vectors to the items that arrive after a version of an embedding was trained."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from django.db import transaction
from django.db.models import Max

from allocation import embeddings as learning
from allocation.base.similarity import unit_vectors
from allocation.base.types import Floats32
from experiments.catalogue import embeddings
from experiments.catalogue.embeddings import STORED
from experiments.core import sql
from experiments.models import Experiment, Item, Phase
from experiments.models.embeddings import LateVector, Version
from experiments.rollup.series import categories_changed
from experiments.services.pinned_versions import revise_arms, tell_servers

# Late vectors are searched one by one, so beyond this many it is "crowded" and is retrained.
MAX_LATE = 20_000


def describe_new_items(version: Version) -> None:
    """Give a vector to each item that the version lacks, from its own or from its content."""
    changed = Item.objects.filter(
        project=version.embedding.project_id, updated_at__gt=version.described_to
    )
    if (latest := changed.aggregate(at=Max("updated_at"))["at"]) is None:
        return
    trained, late = embeddings.opened(version), []
    had = set(version.late.filter(carried=False).values_list("key", flat=True))
    items = changed.filter(updated_at__lte=latest, retired_at=None).iterator(2000)
    while not version.figures.get("crowded") and (batch := list(islice(items, 2000))):
        unknown = np.flatnonzero(trained.keys.rows([item.key for item in batch]) < 0)
        new = [batch[row] for row in unknown]
        for item, vector in zip(new, _vectors(version, new) if new else (), strict=True):
            if vector.any() and (item.key in had or len(had) < MAX_LATE):
                had.add(item.key)
                late.append(LateVector(version=version, key=item.key, vector=vector.tobytes()))
            elif vector.any():
                version.figures["crowded"] = True
    version.described_to, keys = latest, [one.key for one in late]
    using = Experiment.objects.filter(pinned_version__version=version)
    with transaction.atomic():
        # A roll-up that is measuring these items without their vectors must finish first.
        for pk in sorted(using.values_list("pk", flat=True)) if late else ():
            sql.lock(sql.Lock.SUMS, pk)
        version.save(update_fields=["described_to", "figures"])
        if late:
            version.late.filter(key__in=keys).delete()
            LateVector.objects.bulk_create(late, 5000)
            categories_changed(Phase.objects.filter(experiment__in=using), keys)
    if late:
        with transaction.atomic():
            revise_arms(using, keys)
            tell_servers(version.embedding.experiments())


def _vectors(version: Version, items: Sequence[Item]) -> Floats32:
    trained = embeddings.opened(version)
    if version.settings["source"] != "vectors":
        listed = [learning.Item(i.key, i.title, i.categories, i.tags, i.features) for i in items]
        return trained.embed(listed).astype(STORED)
    blank = bytes(version.dimensions * STORED.itemsize)
    own = [i.vector if i.vector and len(i.vector) == len(blank) else blank for i in items]
    matrix = embeddings.unpacked(own, version.dimensions)
    return unit_vectors(matrix).astype(STORED) if trained.index.metric == "cosine" else matrix
