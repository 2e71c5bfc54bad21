"""Learned rankers and interleaving. See docs/rankers.md. Only `training` needs the `ml` extra."""
