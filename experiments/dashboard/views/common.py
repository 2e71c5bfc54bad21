"""What the views share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect

from experiments.core.errors import Refused
from experiments.dashboard.forms.experiment import ExperimentForm
from experiments.dashboard.forms.fields import Form
from experiments.dashboard.guards import ProjectRequest, View, project_view
from experiments.models import Experiment, Job, Project
from experiments.models.access import Role

PER_PAGE = 25


def experiment_view(
    role: Role = Role.VIEWER, *, write: Role = Role.EDITOR
) -> Callable[[View], View]:
    """As `project_view`, but the view gets the experiment that the URL names."""

    def decorate(view: View) -> View:
        @project_view(role, write=write)
        @wraps(view)
        def found(
            request: ProjectRequest, project: Project, key: str, **kwargs: Any
        ) -> HttpResponseBase:
            experiment = get_object_or_404(
                project.experiments.select_related("phase__rollout"), key=key
            )
            return view(request, experiment, **kwargs)

        return found

    return decorate


def to_experiment(experiment: Experiment, page: str = "experiment") -> HttpResponse:
    return redirect(page, project=experiment.project.key, key=experiment.key)


def paged(request: ProjectRequest, rows: Any) -> "Page[Any]":
    return Paginator(rows, PER_PAGE).get_page(request.GET.get("page"))


def posted(request: ProjectRequest) -> Any:
    return request.POST if request.method == "POST" else None


def followed_job(request: ProjectRequest, kind: str) -> Job | None:
    """The job that the page's `?job=` names."""
    pk = request.GET.get("job", "")
    if not pk.isdecimal():
        return None
    return get_object_or_404(request.project.jobs, pk=pk[:18], kind=kind)


@contextmanager
def refusal_shown(request: ProjectRequest) -> Iterator[None]:
    """For a button with no form: a refusal ends the block, and the next page gives its reason."""
    try:
        yield
    except Refused as error:
        messages.error(request, error.message)


def attempt(form: Form | ExperimentForm, work: Callable[[], Any]) -> Any:
    """Do the work if the form is valid. None if it is not, or if the work is refused."""
    if not form.is_valid():
        return None
    try:
        result = work()
    except Refused as error:
        form.refuse(error)
        return None
    return True if result is None else result
