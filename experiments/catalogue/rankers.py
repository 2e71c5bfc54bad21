"""Gives a `model` policy the network that is in service."""

import logging
from functools import lru_cache
from typing import TYPE_CHECKING

from allocation import Policy
from allocation.policies.model import LearnedRanker
from experiments.catalogue import embeddings
from experiments.models import Bucket
from experiments.models.embeddings import Version
from experiments.models.rankers import RankerVersion

if TYPE_CHECKING:
    from allocation.ranking.inputs import Vectors
    from allocation.ranking.network import Network

logger = logging.getLogger(__name__)


def serving_version(bucket: Bucket) -> RankerVersion | None:
    return bucket.versions.filter(state=RankerVersion.State.SERVING).defer("data").first()


def attach(policy: Policy, bucket: Bucket) -> None:
    if isinstance(policy, LearnedRanker):
        version = serving_version(bucket)
        policy.follows_clicks = bool(policy.settings["embedding"])
        policy.network = None if version is None else network_of(version)


def network_of(version: RankerVersion) -> "Network | None":
    """The version's network, or None if that or the embedding that it needs cannot be read."""
    try:
        network = _stored(version.pk)
        network.read_from(vectors_of(version.embedding))
    except embeddings.UNREADABLE as error:
        logger.warning("Bucket %s cannot read its ranker: %r", version.bucket_id, error)
        return None
    return network


def vectors_of(embedding: Version | None) -> "Vectors | None":
    return None if embedding is None else embeddings.space_of(embedding).vectors


# A policy is built again whenever an arm is added, and its network should outlast that.
@lru_cache(maxsize=32)
def _stored(pk: int) -> "Network":
    from allocation.ranking.network import Network

    return Network.loads(RankerVersion.objects.values_list("data", flat=True).get(pk=pk))
