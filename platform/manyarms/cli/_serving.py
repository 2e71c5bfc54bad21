"""For commands that run a site, or one part of it."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ParamSpec

import click

from manyarms.cli._database import data_dir_option
from manyarms.errors import SetupError

P = ParamSpec("P")

_OPTIONS = (
    click.option(
        "--workers",
        type=click.IntRange(1, 64),
        # The database and the Celery workers need cores too.
        default=min(max((os.cpu_count() or 1) // 2, 1), 4),
        envvar="MANYARMS_WORKERS",
        show_default=True,
        help="Web processes.",
    ),
    click.option(
        "--host",
        default="127.0.0.1",
        envvar="MANYARMS_HOST",
        show_default=True,
        help="The address to listen on.",
    ),
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=8000,
        envvar="MANYARMS_PORT",
        show_default=True,
        help="The port to listen on; 0 picks a free one.",
    ),
    data_dir_option,
)


def serving_options(function: Callable[P, None]) -> Callable[P, None]:
    """Add --data-dir, and pass `host`, `port` and `workers`."""
    for option in _OPTIONS:
        function = option(function)
    return function


def part_ready() -> AbstractContextManager[int]:
    """Prepare to run one part of a site, whose other parts may be on other machines."""
    from manyarms import environment, runtime

    if not runtime.private_cluster() and not environment.text("MANYARMS_SECRET_KEY"):
        raise SetupError(
            "Parts that run apart must share one secret. "
            "Set MANYARMS_SECRET_KEY to the same 50 or more random characters for each."
        )
    runtime.limit_threads()
    return runtime.database_ready()
