"""The names of the archive's advisory locks. A backup takes them too, without Django's models."""

FILES = "archive"
PARTITIONS = "partitions"
# In the order in which retention takes them.
ALL = (FILES, PARTITIONS)
