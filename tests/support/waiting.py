"""Wait on conditions, never on sleeps."""

import time


def wait_until(condition, timeout=90, interval=0.05):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
            raise TimeoutError(f"The condition at {where} was still {result!r} after {timeout} s")
        time.sleep(interval)
    return result
