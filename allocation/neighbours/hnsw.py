"""A hierarchical navigable small world graph (Malkov and Yashunin, 2018), from faiss."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from allocation.base.types import Floats32, Ints
from allocation.extras import require
from allocation.neighbours.folders import Arrays
from allocation.neighbours.index import Index, Metric, Progress, even_lengths

LINKS = 16
BUILD_EFFORT = 64
_FILE = "graph.faiss"
_BATCH = 20_000


class Hnsw(Index):
    """An HNSW index, whose `effort` is the length of the search's queue."""

    method = "hnsw"

    def __init__(
        self, metric: Metric, arrays: Arrays, graph: Any, effort: int = 16, recall: float = 0
    ) -> None:
        super().__init__(metric, arrays, effort, recall)
        if (graph.ntotal, graph.d - (metric == "dot")) != self.vectors.shape:
            raise ValueError(f"{_FILE} belongs to other vectors.")
        self.graph, self.width = graph, graph.d
        self.faiss = require("faiss", "HNSW search")

    @classmethod
    def build(cls, vectors: Floats32, metric: Metric, seed: int, progress: Progress) -> "Hnsw":
        faiss = require("faiss", "HNSW search")
        # Linked by product, all items would point to the few longest and leave the rest unreached.
        points = even_lengths(vectors) if metric == "dot" else vectors
        kind = faiss.METRIC_INNER_PRODUCT if metric == "cosine" else faiss.METRIC_L2
        graph = faiss.IndexHNSWFlat(points.shape[1], LINKS, kind)
        graph.hnsw.efConstruction = BUILD_EFFORT
        graph.hnsw.rng = faiss.RandomGenerator(seed)
        for start in range(0, len(vectors), _BATCH):
            progress(start / len(vectors), "Linking neighbours")
            graph.add(points[start : start + _BATCH])
        return cls(metric, {"vectors": vectors}, graph)

    @staticmethod
    def read(folder: Path) -> Any:
        faiss = require("faiss", "HNSW search")
        try:
            return faiss.read_index(str(folder / _FILE), faiss.IO_FLAG_MMAP_IFC)
        except RuntimeError:
            raise ValueError(f"{_FILE} cannot be read.") from None

    def _write(self, folder: Path) -> None:
        self.faiss.write_index(self.graph, str(folder / _FILE))

    def _approximate(self, query: Floats32, k: int) -> tuple[Ints, Floats32] | None:
        # faiss's own wrapper checks again what is known here, and adds a fifth to the time.
        point, pointer = np.zeros(self.width, np.float32), self.faiss.swig_ptr
        point[: len(query)] = query
        scores, rows = np.empty(k, np.float32), np.empty(k, np.int64)
        options = _options(max(self.effort, k))
        self.graph.search_c(1, pointer(point), k, pointer(scores), pointer(rows), options)
        if rows[-1] < 0:
            return None
        if self.metric == "dot":
            return self._rerank(query, rows, k)
        return rows, -np.sqrt(scores) if self.metric == "euclidean" else scores


@lru_cache(1024)
def _options(queue: int) -> Any:
    return require("faiss", "HNSW search").SearchParametersHNSW(efSearch=queue)
