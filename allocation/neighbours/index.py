"""Exact search, which the approximate indexes extend with a short list of candidates."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocation.base.types import Floats32, Ints, PolicyError
from allocation.neighbours.folders import Arrays, Folder, write_folder

Metric = Literal["cosine", "euclidean", "dot"]
Method = Literal["auto", "exact", "lsh", "hnsw"]
Progress = Callable[[float, str], object]
MAX_VALUE = 1e12  # Squares of larger ones would overflow a sum in single precision.


def part(progress: Progress | None, start: float, end: float) -> Progress:
    """The callback for a step that takes the whole from `start` to `end`."""
    return lambda done, text: progress and progress(start + (end - start) * min(done, 1), text)


def even_lengths(matrix: Floats32) -> Floats32:
    """Add a column that makes all rows as long, so the largest product is the nearest row."""
    squares = np.einsum("ij,ij->i", matrix, matrix)
    return np.column_stack([matrix, np.sqrt(squares.max() - squares)])


def as_singles(values: ArrayLike, field: str) -> Floats32:
    try:
        with np.errstate(over="ignore"):
            array = np.ascontiguousarray(values, np.float32)
    except (TypeError, ValueError, OverflowError):
        raise PolicyError(field, "Vectors must be lists of numbers, all of one length.") from None
    if array.size and not (array.max() <= MAX_VALUE and array.min() >= -MAX_VALUE):
        raise PolicyError(field, f"A vector's numbers must be finite, within ±{MAX_VALUE:g}.")
    return array


def as_vector(values: ArrayLike, size: int) -> Floats32:
    # The usual case first, since the full check takes a quarter as long as a search.
    if (
        isinstance(values, np.ndarray)
        and (values.dtype, values.shape) == (np.float32, (size,))
        and np.vdot(values, values) <= MAX_VALUE
    ):
        return values
    vector = as_singles(values, "vector")
    if vector.shape != (size,):
        raise PolicyError("vector", f"Give one list of {size} numbers, not of {vector.size}.")
    return vector


def best(scores: Floats32, k: int) -> Ints:
    """The places of the `k` highest, in order."""
    if k >= len(scores):
        return np.argsort(-scores, kind="stable")
    top = np.argpartition(scores, -k)[-k:]
    top.sort()
    return top[np.argsort(-scores[top], kind="stable")]


class Index:
    """Finds the nearest vectors, by cosine, dot product or negated Euclidean distance.

    `effort` is how widely an approximate index looks, and `recall` the share of the true ten
    nearest that it was measured to find at that effort.
    """

    method = "exact"

    def __init__(self, metric: Metric, arrays: Arrays, effort: int = 0, recall: float = 1) -> None:
        self.metric, self.arrays, self.effort, self.recall = metric, arrays, effort, recall
        self.vectors: Floats32 = arrays["vectors"]

    def __len__(self) -> int:
        return len(self.vectors)

    def search(self, vector: ArrayLike, k: int = 10) -> tuple[Ints, Floats32]:
        """The rows and scores of the `k` nearest, best first."""
        query = self._query(vector)
        if k <= 0:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        if k < len(self) and (found := self._approximate(query, int(k))) is not None:
            return found
        return self._exact(query, k)

    def exact(self, vector: ArrayLike, k: int = 10) -> tuple[Ints, Floats32]:
        return self._exact(self._query(vector), k)

    def score(self, vector: ArrayLike, rows: NDArray[Any]) -> Floats32:
        return self._score(self._query(vector), rows)

    def save(self, folder: Folder) -> None:
        details = {name: getattr(self, name) for name in ("method", "metric", "effort", "recall")}
        with write_folder(folder, "index", details, self.arrays) as draft:
            self._write(draft)

    def _query(self, vector: ArrayLike) -> Floats32:
        query = as_vector(vector, self.vectors.shape[1])
        return (
            query / (float(np.vdot(query, query)) ** 0.5 or 1) if self.metric == "cosine" else query
        )

    def _approximate(self, query: Floats32, k: int) -> tuple[Ints, Floats32] | None:
        """Exactly `k` results, or None to fall back on exact search."""
        return None

    def _exact(self, query: Floats32, k: int) -> tuple[Ints, Floats32]:
        if self.metric == "euclidean":
            # Expanding the square makes it one product but loses digits, hence the second look.
            centre, halves = self._spread
            return self._rerank(query, best(self.vectors @ (query - centre) - halves, k + 100), k)
        scores = self.vectors @ query
        rows = best(scores, k)
        return rows, scores[rows]

    @cached_property
    def _spread(self) -> tuple[Floats32, Floats32]:
        """The vectors' centre, and half of each one's squared distance from it."""
        centre = self.vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        batches = (self.vectors[start : start + 2**14] for start in range(0, len(self), 2**14))
        return centre, np.concatenate(
            [np.square(batch - centre).sum(axis=1) / 2 for batch in batches]
        )

    def _score(self, query: Floats32, rows: NDArray[Any]) -> Floats32:
        vectors = self.vectors.take(rows, axis=0)
        if self.metric == "euclidean":
            vectors -= query
            return np.asarray(-np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))
        return vectors @ query

    def _rerank(self, query: Floats32, rows: NDArray[Any], k: int) -> tuple[Ints, Floats32]:
        scores = self._score(query, rows)
        top = best(scores, k)
        return rows[top].astype(np.int64), scores[top]

    def _write(self, folder: Path) -> None:
        """Add any files that are not arrays."""
