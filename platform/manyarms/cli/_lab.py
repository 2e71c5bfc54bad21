"""What `replay` and `simulate` share. Libraries are imported where they are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from manyarms.cli._database import data_dir_option
from manyarms.cli._options import together
from manyarms.cli._project import project_named, project_option
from manyarms.cli.analyze import PLOT_FORMATS, save_chart

if TYPE_CHECKING:
    from experiments.models import Experiment


def _plot_path(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in PLOT_FORMATS:
        raise click.BadParameter(f"it must end in {', '.join(PLOT_FORMATS)}")
    return path


lab_options = together(
    click.option(
        "--policy",
        "policies",
        required=True,
        multiple=True,
        metavar="NAME",
        help="A name, a grid such as ucb:c=0.1,0.5, or JSON. Repeatable.",
    ),
    click.option(
        "--batch",
        type=click.IntRange(1),
        default=100,
        show_default=True,
        help="Impressions between a policy's updates.",
    ),
    click.option("--seed", type=click.IntRange(0), default=0, show_default=True),
    click.option(
        "--plot",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        callback=_plot_path,
        help="Save a chart as .svg, .png or .pdf.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table."),
    project_option,
    data_dir_option,
)


@contextmanager
def experiment_named(key: str, project: str | None) -> Iterator["Experiment"]:
    from manyarms.runtime import database_ready

    with database_ready():
        if (found := project_named(project).experiments.filter(key=key).first()) is None:
            raise click.BadParameter(f"There is no experiment {key!r}.", param_hint="--experiment")
        yield found


def save_plot(spec: dict[str, Any], path: Path) -> None:
    from experiments.core.charts import IMAGE, themed

    save_chart(themed(spec, IMAGE) | {"width": 720, "padding": 16}, path)
