"""Logs larger than one database: partitions, Parquet files, and Spark. See docs/archive.md."""
