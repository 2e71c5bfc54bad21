from pathlib import Path

import click

from manyarms.cli._database import uses_database
from manyarms.cli._project import project_named, project_option


@click.command("export")
@click.argument("experiment")
@click.argument(
    "table", type=click.Choice(["results", "counts", "exposures", "decisions", "events"])
)
@click.argument("file", type=click.Path(dir_okay=False, writable=True, path_type=Path))
@project_option
@uses_database
def command(experiment: str, table: str, file: Path, project: str | None) -> None:
    """Write an experiment's results or one of its logs to a new .csv or .parquet file."""
    from rich.console import Console
    from rich.progress import FileSizeColumn, Progress, SpinnerColumn

    from experiments.exports import FORMATS, export

    file_format = next((known for known in FORMATS if file.suffix.lower() == f".{known}"), None)
    if file_format is None:
        raise click.BadParameter("It must end in .csv or .parquet.", param_hint="FILE")
    found = project_named(project).experiments.filter(key=experiment).first()
    if found is None:
        raise click.BadParameter(f"There is no experiment {experiment!r}.", param_hint="EXPERIMENT")
    try:
        with (
            file.open("xb") as output,
            Progress(SpinnerColumn(), FileSizeColumn(), console=Console(stderr=True)) as bar,
        ):
            task = bar.add_task("", total=None)
            for chunk in export(found, table, file_format):
                bar.advance(task, output.write(chunk))
    except OSError as error:
        raise click.FileError(str(file), error.strerror) from None
