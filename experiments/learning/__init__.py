"""Feeds what was measured to each bucket's policy."""
