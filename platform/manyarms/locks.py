"""File locks. The kernel releases one when its holders die, however they die."""

import fcntl
from typing import IO


def try_lock(file: IO[str]) -> bool:
    """Take the exclusive lock if nobody else holds the file."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
