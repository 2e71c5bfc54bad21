"""For commands that change or read one project."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from experiments.models import Project

project_option = click.option("--project", help="The project's key.  [default: the first project]")


def project_named(key: str | None) -> "Project":
    from experiments.models import Project
    from experiments.services.bootstrap import default_project

    project = Project.objects.filter(key=key).first() if key else default_project()
    if project is None:
        known = ", ".join(Project.objects.order_by("key").values_list("key", flat=True))
        message = f"There is no project {key!r}. The projects are: {known or 'none yet'}."
        raise click.BadParameter(message, param_hint="--project")
    return project
