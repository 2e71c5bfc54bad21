import click

from manyarms.cli._database import data_dir_option
from manyarms.cli._serving import part_ready


@click.command("worker")
@data_dir_option
@click.option(
    "--queue",
    type=click.Choice(["live", "slow"]),
    help="Serve one queue.  [default: both, each in a process of its own]",
)
def command(queue: str | None) -> None:
    """Run only the workers, which measure, learn and send mail."""
    from manyarms.launch import run_workers
    from manyarms.parts import run_worker

    with part_ready():
        if queue:
            run_worker(queue)
        else:
            run_workers()
