"""A logged experiment, from a file into the logs."""
