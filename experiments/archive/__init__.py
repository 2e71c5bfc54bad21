"""Moves old logs to Parquet files and back, and erases units. See docs/archive.md."""
