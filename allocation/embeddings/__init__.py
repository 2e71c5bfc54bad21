"""Item embeddings, learned from sequences of clicks and from content. See docs/embeddings.md."""

from allocation.embeddings.corpus import Corpus, Item
from allocation.embeddings.embedding import Embedding, load_embedding
from allocation.embeddings.settings import METHODS, MethodInfo, Settings, check_settings
from allocation.embeddings.training import train

__all__ = [
    "METHODS",
    "Corpus",
    "Embedding",
    "Item",
    "MethodInfo",
    "Settings",
    "check_settings",
    "load_embedding",
    "train",
]
