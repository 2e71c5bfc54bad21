"""Turns the logs into sums, recomputing only the units that have changed."""
