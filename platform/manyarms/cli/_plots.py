"""The `--plot` option, and saving a chart to its file."""

from pathlib import Path
from typing import Any

import click

FORMATS = (".svg", ".png", ".pdf")


def _checked(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in FORMATS:
        raise click.BadParameter(f"it must end in {', '.join(FORMATS)}")
    return path


plot_option = click.option(
    "--plot",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_checked,
    help="Save a chart as .svg, .png or .pdf.",
)


def save_plot(spec: dict[str, Any], path: Path) -> None:
    from experiments.core.charts import image

    try:
        path.write_bytes(image({"width": 720, "padding": 16} | spec, path.suffix.lower()))
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None
