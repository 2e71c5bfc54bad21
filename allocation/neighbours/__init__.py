"""Nearest neighbours, in folders that processes map and share. See docs/embeddings.md."""

from allocation.neighbours.build import build_index, load_index, measure_recall
from allocation.neighbours.index import Index
from allocation.neighbours.keys import Keys

__all__ = ["Index", "Keys", "build_index", "load_index", "measure_recall"]
