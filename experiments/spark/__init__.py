"""Rebuilds and replays on Spark, over the archive."""
