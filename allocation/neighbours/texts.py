"""Many texts in two arrays, which processes can map and share."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from allocation.neighbours.folders import Arrays


class Texts:
    """One text per row."""

    def __init__(self, arrays: Arrays, name: str) -> None:
        self.text, self.ends = arrays[f"{name}_text"].data, arrays[f"{name}_ends"]

    @staticmethod
    def pack(name: str, texts: Iterable[str]) -> Arrays:
        encoded = [text.encode() for text in texts]
        ends = np.cumsum([0, *map(len, encoded)])
        return {f"{name}_text": np.frombuffer(b"".join(encoded), np.uint8), f"{name}_ends": ends}

    def at(self, rows: ArrayLike) -> list[str]:
        places, text = np.asarray(rows, np.int64), self.text
        spans = zip(self.ends[:-1][places].tolist(), self.ends[1:][places].tolist(), strict=True)
        return [str(text[start:end], "utf-8") for start, end in spans]
