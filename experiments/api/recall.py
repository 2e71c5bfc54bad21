"""The state of an experiment's recall. Its settings are part of each bucket."""

from msgspec import Struct

from experiments.api.endpoints import ApiCall, endpoint
from experiments.catalogue.recall_status import BucketRecall, status_of
from experiments.catalogue.retrieval_indexes import indexes_rebuild


class RecallView(Struct):
    buckets: list[BucketRecall]


@endpoint("GET", "experiments/<str:key>/recall")
def recall_status(call: ApiCall, key: str) -> RecallView:
    """Show each bucket's recall channels, and the data that they read"""
    experiment = call.experiment(key)
    buckets = experiment.buckets.filter(recall__isnull=False)
    return RecallView([status_of(experiment, bucket) for bucket in buckets])


@endpoint("POST", "experiments/<str:key>/recall/rebuild", status=202)
def recall_rebuild(call: ApiCall, key: str) -> RecallView:
    """Build the channels' data now, ahead of its turn"""
    indexes_rebuild(call.experiment(key))
    return recall_status(call, key)
