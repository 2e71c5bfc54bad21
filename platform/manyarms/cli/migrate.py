import click

from manyarms.cli._database import data_dir_option


@click.command("migrate")
@data_dir_option
def command() -> None:
    """Create or update the database's tables."""
    from manyarms.runtime import database_ready

    with database_ready() as applied:
        click.echo(f"The database is up to date. Migrations applied: {applied}.")
