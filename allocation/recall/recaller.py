"""Fills each channel's quota, and merges the channels into one list of candidates."""

import math
from collections.abc import Collection, Container, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from allocation.base.types import Arm, Floats, Ints
from allocation.recall.channels import Channels, UserProfile
from allocation.recall.retrieval_index import SEPARATOR, RetrievalIndex
from allocation.recall.space import Space
from allocation.recall.spec import LIST, MAX_CANDIDATES, RecallSpec

# These have something for everyone, so they take the quotas that others cannot fill.
FILLERS = ("trending", "popular", "new")
# The score knows nothing of what recommends these, so they are spread through the list by quota.
UNSCORED = ("new", "explore")
# The most that the embedding's index is asked for, beyond a quota, to make up for those skipped.
SPARE_NEIGHBOURS = 30
# What policies are told of each rank.
SCORES = (-np.log(np.arange(3 * MAX_CANDIDATES) + 3)).tolist()


class ItemChange(NamedTuple):
    """An item as it has become since the index was built. `opens` is as in `RetrievalIndex`."""

    opens: float
    categories: Sequence[str] = ()


class Limits(NamedTuple):
    """What may be offered: nothing `barred`, and from the caller's lists any item or `vouched`."""

    now: float
    barred: Container[str] = ()
    vouched: Container[str] = ()


class Recaller:
    """Recalls one bucket's candidates from an index and the changes since it was built."""

    def __init__(
        self,
        spec: RecallSpec,
        index: RetrievalIndex,
        space: Space | None = None,
        changes: Mapping[str, ItemChange] | None = None,
    ) -> None:
        self.spec, self.index, self.space, self.changes = spec, index, space, changes or {}
        self.quotas = spec.quotas()
        newest = index.opens[index.newest[-1]] if len(index.newest) else -math.inf
        fresh = [(c.opens, key) for key, c in self.changes.items() if newest <= c.opens < math.inf]
        self.fresh = [key for _, key in sorted(fresh, reverse=True)]

    def recall(
        self,
        profile: UserProfile,
        lists: Mapping[str, Sequence[str]],
        limits: Limits,
        count: int = 1,
    ) -> dict[str, str]:
        """Each candidate's source, best first. The quotas grow if `count` needs more."""
        scale = max(count / sum(self.quotas.values()), 1)
        quotas = {source: math.ceil(quota * scale) for source, quota in self.quotas.items()}
        picking = _Picking(self, Channels(self.index, self.space, profile), lists, limits)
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
        times = self.index.opens_at(self.index.keys.rows(keys))
        pairs, changes = zip(keys, times, strict=True), self.changes
        return [changes[key].opens if key in changes else time for key, time in pairs]

    def arms(self, keys: Sequence[str]) -> list[Arm]:
        """The keys as a policy takes them."""
        index, rows = self.index, self.index.keys.rows(keys)
        arms = [Arm(key, (), None, score) for key, score in zip(keys, SCORES, strict=False)]
        known = (rows >= 0).nonzero()[0]
        for place, text in zip(known.tolist(), index.categories.at(rows[known]), strict=True):
            if text:
                arms[place].categories = text.split(SEPARATOR)
        for arm in arms if self.changes else ():
            if change := self.changes.get(arm.key):
                arm.categories = change.categories
        return arms

    def features(self, keys: Sequence[str]) -> list[str | None]:
        """Each key's own features, as JSON."""
        rows = self.index.keys.rows(keys)
        texts = iter(self.index.features.at(rows[rows >= 0]))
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
        self.skipped = set(channels.profile.clicks if recaller.spec.skip_clicked else ())
        self.sources: dict[str, str] = {}
        self.rows: list[int] = []
        self.tried: set[int] = set()

    def take(self, source: str, quota: int) -> None:
        recaller, wanted = self.recaller, len(self.sources) + quota
        depth = wanted + len(self.skipped)
        if source.startswith(LIST):
            self._add_keys(source, self.lists.get(source.removeprefix(LIST), ()), wanted)
        elif source == "embedding":
            space, query = recaller.space, self.channels.query
            if space and query is not None:
                depth = min(depth, quota + SPARE_NEIGHBOURS)
                self._add_keys(source, space.nearest(query, depth), wanted)
        else:
            if source == "new" and recaller.fresh:
                self._add_keys(source, recaller.fresh[: depth + len(self.passed)], wanted)
            # A deeper look is needed only when many have been retired or withdrawn.
            for count in (2 * depth, len(recaller.index)):
                rows = getattr(self.channels, source)(count)
                self._add_rows(source, rows, wanted)
                if len(self.sources) == wanted or len(rows) < count:
                    break

    @property
    def passed(self) -> Collection[str]:
        """New items that the unit has seen, which make way if there are other channels."""
        return self.channels.profile.shown if len(self.recaller.quotas) > 1 else ()

    def _add_rows(self, source: str, rows: Ints, wanted: int) -> None:
        """Add items by row, reading only as many keys as are needed, since that is slow."""
        untried = (row for row in rows.tolist() if row not in self.tried)
        while batch := list(islice(untried, wanted - len(self.sources))):
            some = np.array(batch)
            self._add(source, self.recaller.index.keys.at(some), some, wanted)

    def _add_keys(self, source: str, keys: Sequence[str], wanted: int) -> None:
        if keys:
            self._add(source, keys, self.recaller.index.keys.rows(keys), wanted)

    def _add(self, source: str, keys: Sequence[str], rows: Ints, wanted: int) -> None:
        sources, changes, (now, barred, vouched) = self.sources, self.recaller.changes, self.limits
        passed = self.passed if source == "new" else ()
        opens = self.recaller.index.opens_at(rows)
        for key, row, time in zip(keys, rows.tolist(), opens, strict=True):
            if key in passed:
                continue
            self.tried.add(row)
            if key in sources or key in self.skipped or key in barred:
                continue
            since = changes[key].opens if key in changes else time
            if since <= now or (math.isnan(since) and source.startswith(LIST) and key in vouched):
                sources[key] = source
                self.rows.append(row)
                if len(sources) == wanted:
                    return

    def positions(self, keys: list[str], quotas: dict[str, int]) -> Floats:
        """Where each candidate belongs: by its score, or evenly spaced with its channel's."""
        profile, sources = self.channels.profile, list(self.sources.values())
        if len(quotas) == 1:
            return np.arange(len(keys), dtype=float)
        strides = {
            source: sum(quotas.values()) / quota
            for source, quota in quotas.items()
            if self.recaller.spec.order == "quota"
            or source in UNSCORED
            or source.startswith(LIST)
            or (source == "embedding" and profile.vector is not None)
        }
        if "explore" in strides and profile.shown and not profile.clicks:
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
