"""Reads items, embeddings, recall data and trained rankers."""
