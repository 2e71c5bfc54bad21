"""Choose an index by size, widen its search until it finds enough, and measure what it finds."""

from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from allocation.base.similarity import unit_vectors
from allocation.base.types import Floats32, PolicyError
from allocation.extras import available
from allocation.neighbours.folders import Folder, read_folder
from allocation.neighbours.hnsw import Hnsw
from allocation.neighbours.index import Index, Method, Metric, Progress, as_singles, part
from allocation.neighbours.lsh import Lsh

EXACT_UP_TO = 10_000
TARGET_RECALL = 0.97
MAX_DIMENSIONS = 4096
MAX_WIDENINGS = 13
# A search that fails tends to miss all ten, so a few hundred trials would misjudge the recall.
TRIALS = 600


def build_index(
    vectors: ArrayLike,
    metric: Metric = "cosine",
    method: Method = "auto",
    *,
    queries: Floats32 | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Index:
    """Index vectors. `queries` are examples to tune on, if real ones are unlike the vectors."""
    for field, value, kinds in (("metric", metric, Metric), ("index", method, Method)):
        if value not in get_args(kinds):
            raise PolicyError(field, f"Choose one of {', '.join(get_args(kinds))}.")
    matrix = as_singles(vectors, "vectors")
    if matrix.ndim != 2 or not matrix.size or matrix.shape[1] > MAX_DIMENSIONS:
        raise PolicyError("vectors", f"Give one or more vectors of 1 to {MAX_DIMENSIONS} numbers.")
    if metric == "cosine":
        matrix = unit_vectors(matrix, np.float32)
    if method == "auto":
        method = "exact" if len(matrix) <= EXACT_UP_TO else "hnsw" if available("faiss") else "lsh"
    if method == "exact":
        return Index(metric, {"vectors": matrix})
    kind = Hnsw if method == "hnsw" else Lsh
    index = kind.build(matrix, metric, seed, part(progress, 0, 0.9))
    rng = np.random.default_rng(seed)
    pool = matrix if queries is None else queries
    tuning, judging = pool[rng.integers(len(pool), size=(2, TRIALS))]
    own = queries is None and metric != "dot"
    part(progress, 0, 1)(0.9, "Measuring recall")
    bars = _bars(index, tuning, 10 + own)
    for _ in range(MAX_WIDENINGS):
        if _found(index, tuning, bars, 10, own) >= TARGET_RECALL:
            break
        index.effort += index.effort // 2
    index.recall = measure_recall(index, judging, own=own)
    return index


def load_index(folder: Folder) -> Index:
    with read_folder(folder, "index") as (details, arrays):
        metric, figures = details["metric"], (details["effort"], details["recall"])
        if details["method"] == "hnsw":
            return Hnsw(metric, arrays, Hnsw.read(Path(folder)), *figures)
        return {"exact": Index, "lsh": Lsh}[details["method"]](metric, arrays, *figures)


def measure_recall(index: Index, queries: Floats32, k: int = 10, *, own: bool = False) -> float:
    """The share of the true `k` nearest that searches find. One tied with them is as good.

    `own` says that the queries are in the index, where finding themselves earns nothing.
    """
    return _found(index, queries, _bars(index, queries, k + own), k, own)


def _bars(index: Index, queries: Floats32, k: int) -> list[float]:
    lowest = (float(index.exact(query, k)[1][-1]) for query in queries)
    return [score - 1e-6 * abs(score) for score in lowest]


def _found(index: Index, queries: Floats32, bars: list[float], k: int, own: bool) -> float:
    if (wanted := min(k + own, len(index)) - own) == 0:
        return 1.0
    results = (index.search(query, k + own)[1] for query in queries)
    hits = [max((found >= bar).sum() - own, 0) for found, bar in zip(results, bars, strict=True)]
    return float(np.mean(hits)) / wanted
