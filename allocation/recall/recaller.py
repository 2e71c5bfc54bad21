"""Fills each channel's quota, and merges the channels into one list of candidates."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from allocation.recall.channels import Channels, Reader
from allocation.recall.shelf import SEPARATOR, Shelf
from allocation.recall.space import Space
from allocation.recall.spec import LIST, MAX_CANDIDATES, RecallSpec
from allocation.types import Arm, Floats

# These have something for everyone, so they take the quotas that others cannot fill.
FILLERS = ("trending", "popular", "new")
# The score knows nothing of what recommends these, so they are spread through the list by quota.
UNSCORED = ("new", "explore")
# The most that the embedding's index is asked for, beyond a quota, to make up for those skipped.
SPARE_NEIGHBOURS = 30
# What policies are told of each rank.
SCORES = (-np.log(np.arange(3 * MAX_CANDIDATES) + 3)).tolist()


class Change(NamedTuple):
    """An item as it has become since the shelf was built. `opens` is as in `Shelf`."""

    opens: float
    categories: Sequence[str] = ()


class Limits(NamedTuple):
    """`barred` is never offered. `vouched` may be in the caller's lists without being an item."""

    now: float
    barred: Container[str] = ()
    vouched: Container[str] = ()


class Recaller:
    """One bucket's recall."""

    def __init__(
        self,
        spec: RecallSpec,
        shelf: Shelf,
        space: Space | None = None,
        changes: Mapping[str, Change] | None = None,
    ) -> None:
        self.spec, self.shelf, self.space, self.changes = spec, shelf, space, changes or {}
        self.quotas = spec.quotas()
        newest = shelf.opens[shelf.newest[-1]] if len(shelf.newest) else -math.inf
        fresh = [(c.opens, key) for key, c in self.changes.items() if newest <= c.opens < math.inf]
        self.fresh = [key for _, key in sorted(fresh, reverse=True)]

    def recall(
        self, reader: Reader, lists: Mapping[str, Sequence[str]], limits: Limits, count: int = 1
    ) -> dict[str, str]:
        """Each candidate's source, best first. The quotas grow if `count` needs more."""
        scale = max(count / sum(self.quotas.values()), 1)
        quotas = {source: math.ceil(quota * scale) for source, quota in self.quotas.items()}
        picking = _Picking(self, Channels(self.shelf, self.space, reader), lists, limits)
        for source, quota in quotas.items():
            picking.take(source, quota)
        for source in FILLERS:
            if source in quotas and (spare := sum(quotas.values()) - len(picking.sources)) > 0:
                picking.take(source, spare)
        keys, sources = list(picking.sources), picking.sources
        order = picking.positions(keys, quotas).argsort(kind="stable").tolist()
        return {keys[place]: sources[keys[place]] for place in order}

    def opens(self, keys: Sequence[str]) -> list[float]:
        """When each may first be served, or NaN if it is no item."""
        rows = self.shelf.keys.rows(keys)
        times = np.full(len(keys), np.nan)
        times[rows >= 0] = self.shelf.opens[rows[rows >= 0]]
        pairs, changes = zip(keys, times.tolist(), strict=True), self.changes
        return [changes[key].opens if key in changes else time for key, time in pairs]

    def arms(self, keys: Sequence[str]) -> list[Arm]:
        """The keys as a policy takes them."""
        shelf, rows = self.shelf, self.shelf.keys.rows(keys)
        arms = [Arm(key, (), None, score) for key, score in zip(keys, SCORES, strict=False)]
        known = (rows >= 0).nonzero()[0]
        for place, text in zip(known.tolist(), shelf.categories.at(rows[known]), strict=True):
            if text:
                arms[place].categories = text.split(SEPARATOR)
        for arm in arms if self.changes else ():
            if change := self.changes.get(arm.key):
                arm.categories = change.categories
        return arms

    def features(self, keys: Sequence[str]) -> list[str | None]:
        """Each one's, as JSON."""
        rows = self.shelf.keys.rows(keys)
        texts = iter(self.shelf.features.at(rows[rows >= 0]))
        return [next(texts) or None if row >= 0 else None for row in rows.tolist()]


class _Picking:
    """One recall in progress."""

    def __init__(
        self,
        recaller: Recaller,
        channels: Channels,
        lists: Mapping[str, Sequence[str]],
        limits: Limits,
    ) -> None:
        self.recaller, self.channels, self.lists, self.limits = recaller, channels, lists, limits
        self.skipped = set(channels.reader.clicks if recaller.spec.skip_clicked else ())
        self.sources: dict[str, str] = {}
        self.rows: list[int] = []

    def take(self, source: str, quota: int) -> None:
        """Most quotas are filled from a short look, and a deeper one is made only if needed."""
        wanted, depth = len(self.sources) + quota, 2 * quota + len(self.skipped)
        if source == "embedding":
            depth = quota + min(len(self.sources) + len(self.skipped), SPARE_NEIGHBOURS)
        while True:
            keys, rows = self._offers(source, depth)
            self._add(source, keys, rows, wanted)
            if len(self.sources) == wanted or len(keys) < depth or depth > 4 * MAX_CANDIDATES:
                return
            if source == "embedding" and self.sources:
                return
            depth *= 4

    def _offers(self, source: str, depth: int) -> tuple[Sequence[str], np.ndarray]:
        recaller, channels, table = self.recaller, self.channels, self.recaller.shelf.keys
        keys: Sequence[str]
        if source.startswith(LIST):
            keys = self.lists.get(source.removeprefix(LIST), ())[:depth]
        elif source == "embedding":
            space, query = recaller.space, channels.query
            keys = space.nearest(query, depth) if space and query is not None else ()
        else:
            rows = getattr(channels, source)(depth)
            if source != "new" or not recaller.fresh:
                return table.at(rows), rows
            keys = [*recaller.fresh[:depth], *table.at(rows)]
        return keys, table.rows(keys)

    def _add(self, source: str, keys: Sequence[str], rows: np.ndarray, wanted: int) -> None:
        sources, changes, (now, barred, vouched) = self.sources, self.recaller.changes, self.limits
        opens = np.full(len(keys), np.nan)
        opens[rows >= 0] = self.recaller.shelf.opens[rows[rows >= 0]]
        # A new item that was passed over makes way for the next.
        passed = self.channels.reader.shown if source == "new" and sources else ()
        for key, row, time in zip(keys, rows.tolist(), opens.tolist(), strict=True):
            if key in sources or key in self.skipped or key in barred or key in passed:
                continue
            since = changes[key].opens if key in changes else time
            if since <= now or (math.isnan(since) and source.startswith(LIST) and key in vouched):
                sources[key] = source
                self.rows.append(row)
                if len(sources) == wanted:
                    return

    def positions(self, keys: list[str], quotas: dict[str, int]) -> Floats:
        """Where each candidate belongs: by its score, or evenly spaced with its channel's."""
        reader, sources = self.channels.reader, list(self.sources.values())
        if len(quotas) == 1:
            return np.arange(len(keys), dtype=float)
        strides = {
            source: sum(quotas.values()) / quota
            for source, quota in quotas.items()
            if self.recaller.spec.order == "quota"
            or source in UNSCORED
            or source.startswith(LIST)
            or (source == "embedding" and reader.vector is not None)
        }
        if "explore" in strides and reader.shown and not reader.clicks:
            strides["explore"] = 1.0  # The popular ones have had their turn.
        positions, counts = np.full(len(keys), np.nan), dict.fromkeys(strides, 0.5)
        for place, source in enumerate(sources):
            if source in strides:
                positions[place] = counts[source] * strides[source]
                counts[source] += 1
        scored = np.isnan(positions).nonzero()[0]
        score = self.channels.score(keys, np.array(self.rows, np.int64))[scored]
        positions[scored[(-score).argsort(kind="stable")]] = np.arange(len(scored))
        return positions
