"""A report's charts, each with the words that stand in for it when images are off."""

from collections.abc import Iterator, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from experiments.core.charts import SERIES, Spec
from experiments.files.columns import printable
from experiments.results.shapes import BucketResult, Moment

_FRAME = {"height": 210, "padding": 8}
_CTR = {"field": "ctr", "type": "quantitative", "scale": {"zero": False, "padding": 12}}


def charts_of(
    buckets: Sequence[BucketResult], moments: Sequence[Moment], zone: str
) -> Iterator[tuple[Spec, str]]:
    by_arm = len(buckets) == 1
    groups: Sequence[Any] = buckets[0].arms if by_arm else buckets
    keys = [group.key for group in groups[: len(SERIES)]]
    rows = list(_history(moments, keys, by_arm, ZoneInfo(zone)))
    if len({row["at"] for row in rows}) > 1:
        yield _over_time(rows, keys), f"CTR so far of each {'arm' if by_arm else 'bucket'}, by time"
    points = [
        {"key": printable(bucket.key), "ctr": bucket.ctr, "entropy": bucket.diversity.entropy}
        for bucket in buckets[: len(SERIES)]
        if bucket.ctr is not None and bucket.diversity.entropy is not None
    ]
    if len(points) > 1:
        yield _trade_off(points, keys), "Each bucket's CTR against its category entropy"


def _history(
    moments: Sequence[Moment], keys: list[str], by_arm: bool, zone: ZoneInfo
) -> Iterator[dict[str, Any]]:
    for moment in moments:
        ctrs = {key: bucket.ctr for key, bucket in moment.buckets.items()}
        if by_arm:
            ctrs = {
                arm: ctr for one in moment.buckets.values() for arm, ctr in one.arm_ctrs.items()
            }
        # Vega knows no zones, so it gets the reader's clock as if that were UTC.
        at = f"{moment.at.astimezone(zone):%Y-%m-%dT%H:%M:%S}Z"
        yield from (
            {"at": at, "key": printable(key), "ctr": ctrs[key]}
            for key in keys
            if ctrs.get(key) is not None
        )


def _colour(keys: list[str]) -> Spec:
    keys = list(map(printable, keys))
    return {
        "field": "key",
        "title": None,
        "scale": {"domain": keys},
        "legend": {"columns": 3, "labelLimit": 110},
    }


def _over_time(rows: list[dict[str, Any]], keys: list[str]) -> Spec:
    clock = {
        "seconds": "%H:%M:%S",
        **dict.fromkeys(("minutes", "hours"), "%H:%M"),
        **dict.fromkeys(("date", "week", "month", "quarter", "year"), "%-d %b"),
    }
    axis = {"format": clock, "tickCount": 6, "grid": False}
    return {
        **_FRAME,
        "title": "CTR so far",
        "data": {"values": rows},
        "mark": "line",
        "encoding": {
            "x": {
                "field": "at",
                "type": "temporal",
                "scale": {"type": "utc"},
                "axis": axis,
                "title": None,
            },
            "y": {**_CTR, "title": None, "axis": {"format": ".3~p", "tickCount": 5}},
            "color": _colour(keys),
        },
    }


def _trade_off(points: list[dict[str, Any]], keys: list[str]) -> Spec:
    return {
        **_FRAME,
        "title": "CTR against diversity, whole run",
        "data": {"values": points},
        "mark": {"type": "circle", "size": 160, "opacity": 1},
        "encoding": {
            "x": {
                **_CTR,
                "field": "entropy",
                "title": "Category entropy, in bits",
                "axis": {"tickCount": 6},
            },
            "y": {**_CTR, "title": None, "axis": {"format": ".3~p", "tickCount": 5}},
            "color": _colour(keys),
        },
    }
