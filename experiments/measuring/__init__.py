"""From the logs to sums, and from the sums to stored results."""
