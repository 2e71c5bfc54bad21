"""Finds a few hundred candidates among very many items. See docs/recall.md."""
