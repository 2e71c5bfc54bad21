"""An experiment's log in the layouts that other tools read."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from django.http import Http404, HttpRequest, StreamingHttpResponse
from django.utils import timezone

from allocation.features.encoding import as_record
from allocation.lab import Log, LogRows
from experiments import files
from experiments.core.errors import Refused
from experiments.lab import vowpal
from experiments.lab.services import refusing
from experiments.lab.sources import EVERY_BUCKET, log_of
from experiments.models import Experiment
from experiments.transfer.exports import attachment

MAX_FEATURES = 128
_COLUMNS: dict[str, Any] = {
    "timestamp": "time",
    "item_id": "text",
    "position": "integer",
    "click": "number",
    "propensity_score": "number",
}


def open_bandit(log: Log) -> Iterator[bytes]:
    """The log in Open Bandit's layout, with a `user_feature_FIELD` for each context field."""
    kinds: dict[str, str] = {}
    for rows in log.chunks():
        for record in _records(rows):
            for name, value in record.items():
                if value is not None and (name in kinds or len(kinds) < MAX_FEATURES):
                    is_number = not isinstance(value, str) and kinds.get(name) != "text"
                    kinds[name] = "number" if is_number else "text"

    def batch(rows: LogRows) -> list[tuple[Any, ...]]:
        assert rows.at is not None
        assert rows.position is not None
        assert rows.probability is not None
        times = [datetime.fromtimestamp(at, UTC) for at in rows.at.tolist()]
        keys = [log.arms[arm].key for arm in rows.arm.tolist()]
        features = zip(
            *([record.get(name) for name in kinds] for record in _records(rows)), strict=True
        )
        columns = times, keys, rows.position, rows.reward, rows.probability, *features
        return list(zip(*columns, strict=True))

    columns = _COLUMNS | {f"user_feature_{name}": kind for name, kind in kinds.items()}
    if log.binary:
        columns["click"] = "integer"
    return files.export("csv", columns, map(batch, log.chunks()))


def _records(rows: LogRows) -> Iterator[dict[str, Any]]:
    for context in [None] * rows.size if rows.contexts is None else rows.contexts:
        yield dict(vowpal.flattened(as_record(context)))


LAYOUTS = {
    "open-bandit.csv": (open_bandit, files.MEDIA_TYPES["csv"]),
    "log.vw": (vowpal.write, "text/plain; charset=utf-8"),
}


def export(experiment: Experiment, name: str) -> Iterator[bytes]:
    with refusing("key"):
        log = log_of(experiment, EVERY_BUCKET, timezone.now()).answerable()
    if not log.has_probabilities:
        raise Refused("key", "This experiment's log has no probabilities, which the layout needs.")
    return LAYOUTS[name][0](log)


def download(request: HttpRequest, experiment: Experiment, name: str) -> StreamingHttpResponse:
    if name not in LAYOUTS:
        raise Http404
    chunks = export(experiment, name)
    return attachment(request, chunks, f"{experiment.key}-{name}", LAYOUTS[name][1])
