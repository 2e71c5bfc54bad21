"""KuaiRand's long views, split at a moment in time: nothing after it is learned from.

The task is each user's first long view after the split, of a video new to them, for users with five
or more before it. Settings are chosen on "tune", which ends where "judge" is split.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from allocation.embeddings import Corpus, Item

DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "kuairand"
MIN_HISTORY = 5


def _midnight(day: str) -> float:
    return datetime.fromisoformat(f"2022-{day}T00:00+08:00").timestamp()


PERIODS = {
    "tune": (_midnight("04-28"), _midnight("05-02")),
    "judge": (_midnight("05-02"), _midnight("05-10")),
}


class Case(NamedTuple):
    user: str
    history: list[str]
    target: str


@dataclass(frozen=True)
class Split:
    cutoff: float
    users: list[str]
    sequences: list[list[str]]
    times: list[list[float]]
    items: list[Item]
    cases: list[Case]

    def corpus(self) -> Corpus:
        return Corpus.build(self.sequences, self.items, self.times)

    def hit_rate(self, recommend: Callable[[Case], Iterable[str]], k: int = 10) -> float:
        """`recommend` gives keys, best first. Those in the user's history are passed over."""
        hits = 0
        for case in self.cases:
            seen = set(case.history)
            hits += case.target in islice((key for key in recommend(case) if key not in seen), k)
        return hits / len(self.cases)

    def popularity(self) -> float:
        ranked = [key for key, _ in Counter(chain.from_iterable(self.sequences)).most_common()]
        return self.hit_rate(lambda case: ranked)


def table(name: str, **types: type[pl.DataType]) -> pl.DataFrame:
    if not DATA.exists():
        sys.exit(f"This benchmark needs KuaiRand in {DATA}.")
    return pl.read_csv(DATA / f"{name}.csv.gz", schema_overrides=types, infer_schema_length=None)


@cache
def log() -> pl.DataFrame:
    """Impressions from 25 April to 8 May in time order, without the repeated rows."""
    rows = table("log_standard_0425_0508", user_id=pl.String, video_id=pl.String)
    return rows.unique(maintain_order=True).sort("time_ms", maintain_order=True)


@cache
def videos() -> pl.DataFrame:
    return table("video_features", video_id=pl.String, tag=pl.String)


def items() -> list[Item]:
    return [
        Item(
            row["video_id"],
            categories=row["tag"].split(",") if row["tag"] else (),
            features={
                "author": str(row["author_id"]),
                "upload": row["upload_type"],
                "duration": row["video_duration"],
            },
        )
        for row in videos().iter_rows(named=True)
    ]


@cache
def split(name: Literal["tune", "judge"]) -> Split:
    cutoff, end = PERIODS[name]
    sequences: dict[str, list[str]] = {}
    times: dict[str, list[float]] = {}
    earlier = table("user_sequences_0408_0424", user_id=pl.String, long_view_seq=pl.String)
    for user, last, text in earlier["user_id", "last_time_ms", "long_view_seq"].iter_rows():
        if keys := (text or "").split():
            sequences[user] = keys
            # This file has only each user's last time, so the rest are spread evenly before it.
            times[user] = np.linspace(_midnight("04-08"), last / 1000, len(keys) + 1)[1:].tolist()
    targets: dict[str, str] = {}
    views = log().filter(pl.col("long_view") == 1, pl.col("time_ms") < end * 1000)
    for user, key, at in views["user_id", "video_id", "time_ms"].iter_rows():
        if at < cutoff * 1000:
            sequences.setdefault(user, []).append(key)
            times.setdefault(user, []).append(at / 1000)
        elif len(history := sequences.get(user, [])) >= MIN_HISTORY and key not in history:
            targets.setdefault(user, key)
    cases = [Case(user, sequences[user], key) for user, key in targets.items()]
    return Split(cutoff, [*sequences], [*sequences.values()], [*times.values()], items(), cases)
