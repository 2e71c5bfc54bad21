"""Rebuilds and replays on Spark, the `spark` extra. Nothing imports this until it is asked for."""
