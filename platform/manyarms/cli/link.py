import click

from manyarms.cli._database import uses_database


@click.command("link")
@uses_database
def command() -> None:
    """Print a fresh sign-in link."""
    from experiments.access.bootstrap import sign_in_link

    click.echo(sign_in_link())
