import click

from manyarms.cli._database import data_dir_option
from manyarms.cli._serving import part_ready


@click.command("scheduler")
@data_dir_option
def command() -> None:
    """Run only the scheduler, which queues periodic work."""
    from manyarms.parts import run_scheduler

    with part_ready():
        run_scheduler()
