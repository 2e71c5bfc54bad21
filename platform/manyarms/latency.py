"""Histograms of the serving routes' times, which any web process can read for all of them.

Each process adds to a mapped file of its own. prometheus_client's multiprocess mode does the same
behind two locks per observation, which is too much to pay on every assignment.
"""

import mmap
import os
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from experiments.serving.routes import ROUTES, Route
from manyarms.parts import LATENCY_FOLDER

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
OUTCOMES = ("ok", "refused", "failed")
# A row is a count for each bound, one for anything slower, and the total of seconds.
WIDTH = len(BOUNDS) + 2
ROWS = list(product(ROUTES, OUTCOMES))
BYTES = 8 * WIDTH * len(ROWS)


class Recorder:
    def __init__(self) -> None:
        self._starts = {
            route.handle: WIDTH * ROWS.index((path, OUTCOMES[0])) for path, route in ROUTES.items()
        }
        if folder := os.environ.get(LATENCY_FOLDER):
            # Appending, so that a later process with the same id carries on from the counts.
            with Path(folder, str(os.getpid())).open("a+b") as file:
                file.truncate(BYTES)
                memory = mmap.mmap(file.fileno(), BYTES)
        else:
            memory = mmap.mmap(-1, BYTES)
        self._cells = memoryview(memory).cast("d")

    def observe(self, route: Route, status: int, seconds: float) -> None:
        row = self._starts[route.handle] + WIDTH * ((status >= 400) + (status >= 500))
        self._cells[row + bisect_left(BOUNDS, seconds)] += 1
        self._cells[row + WIDTH - 1] += seconds


def totals() -> Iterator[tuple[str, str, list[float], float]]:
    """For each route and outcome seen: its count in each bucket, and its seconds in all."""
    folder = os.environ.get(LATENCY_FOLDER)
    contents = [file.read_bytes() for file in Path(folder).iterdir()] if folder else []
    tables = [array("d", content) for content in contents if len(content) == BYTES]
    cells = [sum(column) for column in zip(*tables, strict=True)]
    for index, (path, outcome) in enumerate(ROWS):
        row = cells[index * WIDTH : (index + 1) * WIDTH]
        if any(row):
            yield path, outcome, row[:-1], row[-1]
