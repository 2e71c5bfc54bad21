import click

from manyarms.cli._serving import serving_options


@click.command("up")
@serving_options
def command(host: str, port: int, workers: int) -> None:
    """Run the database, web server, workers and scheduler."""
    from manyarms.launch import run_site

    run_site(host, port, workers)
