from pathlib import Path
from typing import Any

import click

from manyarms.cli._database import uses_database
from manyarms.cli._lists import ListsContext
from manyarms.cli._project import project_named, project_option, refusals


@click.command("items", cls=ListsContext)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--key", default="key", metavar="COL", show_default=True, help="The item's id.")
@click.option("--title", metavar="COL", help="In any language.")
@click.option("--categories", metavar="COL", help="One, or several with commas between.")
@click.option("--tags", metavar="COL", help="One, or several with commas between.")
@click.option("--vector", metavar="COL", help="Your own, such as [0.1, -2].")
@click.option("--published-at", metavar="COL", help="When it came out.")
@click.option("--retired", metavar="COL", help="Whether it is no longer offered.")
@click.option("--features", metavar="COL", multiple=True, help="Numbers or text. One or more.")
@click.option("--timezone", default="UTC", metavar="TZ", help="Of times that state none.")
@click.option("--encoding", default="utf-8", show_default=True, help="Of a text file.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="If the file is unclear.")
@click.option("--sheet", metavar="NAME", help="If several sheets have the columns.")
@project_option
@uses_database
def command(file: Path, project: str | None, **options: Any) -> None:
    """Add a file's items to the catalogue, or update them.

    A column that is named as one of the options is read without it.
    """
    from rich.console import Console
    from rich.progress import Progress

    from experiments.access.audit import COMMAND_LINE
    from experiments.files import Table
    from experiments.files.columns import listed
    from experiments.items.reading import load_items
    from experiments.items.specs import ItemsFile
    from experiments.services.errors import parse

    owner = project_named(project)
    with refusals(), Progress(console=Console(stderr=True)) as bars:
        spec, bar = parse(options, ItemsFile), bars.add_task("Storing", total=1)
        done = load_items(
            project=owner,
            table=Table(file, spec.encoding, spec.timezone, spec.decimal, spec.sheet, file.name),
            spec=spec,
            actor=COMMAND_LINE,
            progress=lambda share: bars.update(bar, completed=share),
        )
    click.echo(f"Read {done.rows:,} items: {done.added:,} added, {done.updated:,} changed.")
    if done.text_features:
        click.echo(f"Features read as text, not as numbers: {listed(done.text_features)}.")
    if done.unread:
        click.echo(f"Columns that were not read: {listed(done.unread)}.")
