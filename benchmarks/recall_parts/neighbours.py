"""Ten neighbours among 100,000 vectors, one query at a time, from indexes mapped from disk."""

import tempfile
import time
from pathlib import Path

import numpy as np

from allocation.neighbours import Index, build_index, load_index, measure_recall
from benchmarks.harness import Report

ITEMS, DIMENSIONS, QUERIES = 100_000, 64, 300


def topics(count: int, seed: int = 0) -> np.ndarray:
    """Items around 1,000 topics in 30 subjects. Each item strays half as far as its topic lies."""
    rng = np.random.default_rng(seed)
    subjects = rng.standard_normal((30, DIMENSIONS))
    centres = subjects[rng.integers(30, size=1000)] + rng.standard_normal((1000, DIMENSIONS))
    spread = 0.5 * centres.std() * rng.standard_normal((count, DIMENSIONS))
    return (centres[rng.integers(1000, size=count)] + spread).astype(np.float32)


def run(report: Report) -> None:
    vectors, queries = np.split(topics(ITEMS + QUERIES), [ITEMS])
    with tempfile.TemporaryDirectory() as folder:
        for metric in ("cosine", "euclidean"):
            indexes = {}
            for method in ("exact", "lsh", "auto"):
                build_index(vectors, metric, method).save(Path(folder, metric, method))
                indexes[method] = load_index(Path(folder, metric, method))
            # Rounds take turns, so that a busy moment cannot favour one index.
            rounds = [[seconds(index, queries) for index in indexes.values()] for _ in range(3)]
            exact, *others = np.median(rounds, axis=0)
            report.add(f"exact search, {metric}", exact * 1e6, "µs")
            for method, target, taken in zip(("lsh", "auto"), (3, 15), others, strict=True):
                index = indexes[method]
                name = f"{index.method.upper()}{' (the default)' * (method == 'auto')}, {metric}"
                report.add(f"{name}, recall", measure_recall(index, queries), at_least=0.95)
                report.add(f"{name}, over exact", exact / taken, "×", at_least=target)
    report.note(f"Neighbours: {ITEMS:,} simulated vectors of {DIMENSIONS}, and new queries.")


def seconds(index: Index, queries: np.ndarray) -> float:
    began = time.process_time()
    for query in queries:
        index.search(query, 10)
    return (time.process_time() - began) / len(queries)
