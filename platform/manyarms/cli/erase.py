import click

from manyarms.cli._database import uses_database
from manyarms.cli._project import project_named, project_option


@click.command("erase")
@click.argument("unit")
@project_option
@click.confirmation_option(prompt="This cannot be undone. Erase the unit's data?")
@uses_database
def command(unit: str, project: str | None) -> None:
    """Erase one unit's exposures, decisions and events, under all its ids."""
    from experiments.access.audit import COMMAND_LINE
    from experiments.erasure import unit_erase
    from experiments.services.errors import Refused

    owner = project_named(project)
    try:
        removed = unit_erase(project=owner, unit=unit, actor=COMMAND_LINE)
    except Refused as error:
        raise click.ClickException(str(error)) from None
    counts = ", ".join(f"{name}s {removed[name]:,}" for name in ("exposure", "decision", "event"))
    click.echo(f"Erased from {owner.key}: {counts}.")
