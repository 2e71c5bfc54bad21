from pathlib import Path

import click

from manyarms.cli._database import data_dir_option


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@data_dir_option
def command(file: Path) -> None:
    """Load a backup into a new data directory or an empty database."""
    from manyarms import runtime
    from manyarms.backup import backup_restore

    runtime.use_settings()
    with runtime.database_running():
        backup_restore(file)
        with runtime.database_ready() as applied:
            click.echo(f"Restored {file}. Migrations applied: {applied}.")
            click.echo("Repeat every erasure that was made after this backup.")
