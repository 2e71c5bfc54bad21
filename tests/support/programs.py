"""Programs that some tests need and a user's machine may lack."""

import os
import shutil

import pytest


def unavailable(reason):
    """Skip the test for a user. Fail it in CI, where nothing may be missing."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require(name, *other_names):
    """The full path of a program on PATH, under the first of its names that is found."""
    for candidate in (name, *other_names):
        if path := shutil.which(candidate):
            return path
    return unavailable(f"{name} is not installed")
