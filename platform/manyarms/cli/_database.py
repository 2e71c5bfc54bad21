"""For commands that touch the database."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import ParamSpec

import click

from manyarms import datadir

P = ParamSpec("P")


def _export(_context: click.Context, _option: click.Parameter, path: Path | None) -> None:
    # Settings, and the processes we start, read it from the environment.
    if path:
        os.environ["MANYARMS_DATA_DIR"] = str(path.expanduser().resolve())


data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    callback=_export,
    expose_value=False,
    help=f"Where the site keeps its data.  [default: MANYARMS_DATA_DIR, or {datadir.DEFAULT}]",
)


def uses_database(function: Callable[P, None]) -> Callable[P, None]:
    """Add --data-dir, and run the command with Django set up on a running, migrated database."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        from manyarms.runtime import database_ready, private_cluster

        cluster = private_cluster()
        chosen = os.environ.get("MANYARMS_DATA_DIR")
        if cluster and not chosen and not cluster.files.exists():
            click.echo(
                f"There is no site in {cluster.data_dir}, so a new one is being made. For a site "
                "that you started elsewhere, run this in that folder, or give --data-dir.",
                err=True,
            )
        with database_ready():
            function(*args, **kwargs)

    return data_dir_option(wrapper)
