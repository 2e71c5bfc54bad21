"""Progress bars, tables and JSON. Libraries are imported where they are needed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click


@contextmanager
def working() -> Iterator[Callable[[str], Callable[[float], None]]]:
    """Gives a way to add progress bars."""
    from manyarms.runtime import limit_threads

    limit_threads()
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def bar(title: str) -> Callable[[float], None]:
            task = bars.add_task(title, total=1)
            return lambda share: bars.update(task, completed=share)

        yield bar


def print_json(result: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(result)))


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]
) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    first, *others = headings
    columns = (Column(heading, justify="right", no_wrap=True) for heading in others)
    table = Table(Column(first, overflow="fold"), *columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)
    console.print("", *notes, sep="\n")
