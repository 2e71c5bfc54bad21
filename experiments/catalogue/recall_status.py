"""The state of each bucket's recall, for the API and the dashboard."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from allocation.recall.spec import RecallSpec
from experiments.catalogue import embeddings
from experiments.catalogue.retrieval_indexes import spec_of, stored_index_of
from experiments.models import Bucket, Experiment


class BucketRecall(Struct, kw_only=True):
    """A bucket's recall data. While it is `building`, the data of `built_at` goes on serving."""

    bucket: str
    recall: RecallSpec
    state: Literal["waiting", "building", "ready", "failed"] = "waiting"
    progress: float | None = None
    built_at: datetime | None = None
    items: int | None = None
    clicks: int | None = None
    segments: int | None = None
    clusters: int | None = None
    warnings: list[str] = []


def status_of(experiment: Experiment, bucket: Bucket) -> BucketRecall:
    spec, index = spec_of(bucket), stored_index_of(experiment, bucket)
    status = BucketRecall(bucket=bucket.key, recall=spec, **(index.figures if index else {}))
    if index:
        status.built_at, status.progress = index.built_at, index.progress
        if index.progress is not None:
            status.state = "building"
        elif index.due_at:
            status.state = "failed" if index.error else "ready"
        status.warnings += [index.error] if index.error else []
    if status.items == 0:
        status.warnings.append("The catalogue has no items to recall. Add some under Items.")
    elif status.clicks == 0:
        status.warnings.append("No item has been clicked yet, so most channels have nothing.")
    if spec.channels.get("embedding") and embeddings.used_by(experiment) is None:
        reason = "has not been trained" if experiment.embedding else "has not been chosen"
        status.warnings.append(f"The embedding {reason}, so other channels take its quota.")
    return status
