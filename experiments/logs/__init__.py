"""Appending to and reading the logs, their partitions, and what each kind of metric reads."""
