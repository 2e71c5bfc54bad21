"""Locality-sensitive hashing in several tables, with an exact rerank of what they hold.

Cosine hashes by the side of random hyperplanes (Charikar, 2002), and Euclidean distance by the
bucket of random projections (Datar and others, 2004). A search also opens the buckets that the
query missed most narrowly (Lv and others, 2007), which does the work of many more tables.
"""

import numpy as np

from allocation.base.similarity import unit_vectors
from allocation.base.types import Floats32, Ints
from allocation.neighbours.index import Index, Metric, Progress, even_lengths

TABLES = 16
BUCKET = 4  # Items in a bucket, were they spread evenly.
WIDTH = 2.5  # Of a projection's buckets, in standard deviations.
DOUBTS = 7  # The hashes nearest an edge, in each table, that a search may flip.
_FLIPS = (np.arange(2**DOUBTS)[:, None] >> np.arange(DOUBTS) & 1).T
_FLIPS_32 = _FLIPS.astype(np.float32)
_TABLE = np.arange(TABLES)[:, None]
_BATCH = 2**15


class Lsh(Index):
    """An LSH index, whose `effort` is the number of buckets that a search opens."""

    method = "lsh"

    @classmethod
    def build(cls, vectors: Floats32, metric: Metric, seed: int, progress: Progress) -> "Lsh":
        rng, size = np.random.default_rng(seed), len(vectors)
        bits = max(round(np.log2(size / BUCKET)), DOUBTS)
        centre = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        points = vectors - centre
        if metric == "dot":
            points = even_lengths(points)
        planes = unit_vectors(rng.standard_normal((TABLES * bits, points.shape[1])))
        planes = planes.T.astype(np.float32, order="C")
        arrays = {"vectors": vectors, "centre": centre, "planes": planes}
        arrays["factors"] = np.tile(1 << np.arange(bits), (TABLES, 1))
        if metric == "euclidean":
            planes /= WIDTH * float(points.std(dtype=np.float64)) or 1
            arrays["shifts"] = rng.random(TABLES * bits, np.float32)
            arrays["factors"] = rng.integers(1, 2**30, (TABLES, bits)) | 1
        index = cls(metric, arrays, effort=TABLES, recall=0)
        slots = np.empty((TABLES, size), np.int32)
        for start in range(0, size, _BATCH):
            progress(start / size, "Hashing")
            cells = index._cells(points[start : start + _BATCH])[0]
            slots[:, start : start + _BATCH] = index._slots((cells * arrays["factors"]).sum(-1).T)
        arrays["members"] = slots.argsort(axis=1, kind="stable").astype(np.int32).ravel()
        filled = np.bincount(slots.ravel(), minlength=TABLES * index._size)
        arrays["ends"] = np.concatenate([[0], filled.cumsum()])
        return index

    @property
    def _size(self) -> int:
        # Projections' cells are hashed to slots, and need room if they are seldom to share one.
        return 1 << (int(self.arrays["factors"].shape[1]) + 2 * (self.metric == "euclidean"))

    def _slots(self, codes: Ints) -> Ints:
        return (codes & (self._size - 1)) + _TABLE * self._size

    def _cells(self, points: Floats32) -> tuple[Ints, Floats32]:
        """Each hash's value, and the signed distance from the edge with its nearest other value."""
        shape = *points.shape[:-1], TABLES, -1
        along = points @ self.arrays["planes"][: points.shape[-1]]
        if self.metric != "euclidean":
            return (along > 0).astype(np.int64).reshape(shape), along.reshape(shape)
        along = (along + self.arrays["shifts"]).clip(-1e9, 1e9).reshape(shape)
        return np.floor(along).astype(np.int64), along - np.rint(along)

    def _approximate(self, query: Floats32, k: int) -> tuple[Ints, Floats32] | None:
        arrays, probes = self.arrays, self.effort * max(k // 16, 1)
        if probes >= TABLES << DOUBTS:
            return None
        cells, margins = self._cells(query if self.metric == "dot" else query - arrays["centre"])
        doubts = _TABLE, abs(margins).argsort(axis=1)[:, :DOUBTS]
        moves = np.where(margins > 0, -arrays["factors"], arrays["factors"])[doubts]
        slots = self._slots((cells * arrays["factors"]).sum(axis=1)[:, None] + moves @ _FLIPS)
        costs = np.square(margins[doubts]) @ _FLIPS_32
        opened = slots.take(costs.argpartition(probes, axis=None)[:probes])
        ends = arrays["ends"].take(opened + 1)
        sizes = ends - arrays["ends"].take(opened)
        if not k <= (total := sizes.sum()) < len(self):
            return None
        rows = arrays["members"].take(np.arange(total) + np.repeat(ends - sizes.cumsum(), sizes))
        rows.sort()
        rows = rows[np.concatenate([[True], rows[1:] != rows[:-1]])]
        return self._rerank(query, rows, k) if len(rows) >= k else None
