"""Regressions of reward on context."""
