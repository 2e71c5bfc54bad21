"""The planner, and files to analyse or import."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from experiments.core import jobs
from experiments.core.errors import Refused, parse
from experiments.dashboard.forms import small
from experiments.dashboard.forms.files import AnalyzeForm, ImportForm
from experiments.dashboard.guards import ProjectRequest, project_view
from experiments.dashboard.presenting import reach_of
from experiments.dashboard.views.common import attempt, followed_job, posted
from experiments.models import Job, Project
from experiments.models.access import Role
from experiments.services import planner, uploads
from experiments.services.file_specs import AnalyzeSpec, ImportSpec


@project_view()
def plan(request: ProjectRequest, project: Project) -> HttpResponse:
    """Also answers the experiment form, whose frozen fields are not sent."""
    usual = {"confidence": "95", "method": "planned"}
    form = small.Plan(usual | request.GET.dict() if request.GET else None)

    def work() -> object:
        given = form.given()
        if "mean" in given:
            given["baseline"] = given.pop("mean")
        if "baseline" not in given:
            raise Refused("baseline", "Give the present rate.")
        parts = {
            "rate": "baseline",
            "mean": "baseline",
            "deviation": "deviation",
            "margin": "margin",
        }
        guardrail = {
            field: given.pop(name)
            for part, field in parts.items()
            if (name := f"guardrail_{part}") in given
        }
        given["guardrails"] = [guardrail] if "baseline" in guardrail else []
        return planner.plan(parse(given, planner.PlanSpec))

    context = {"form": form, "found": attempt(form, work)}
    return render(
        request, "dashboard/plan_result.html" if request.htmx else "dashboard/plan.html", context
    )


@project_view(write=Role.VIEWER)
def analyze(request: ProjectRequest, project: Project) -> HttpResponse:
    form = AnalyzeForm(posted(request), request.FILES or None)
    found = attempt(
        form,
        lambda: uploads.analyze_upload(request.FILES["file"], form.spec(AnalyzeSpec)),
    )
    context = {"form": form, "found": found}
    if found:
        context["reach"] = reach_of([finding.comparison for finding in found.findings])
    return render(request, "dashboard/analyze.html", context)


@project_view(Role.EDITOR)
def import_file(request: ProjectRequest, project: Project) -> HttpResponse:
    job = followed_job(request, "import")
    if job and job.state == Job.State.DONE and request.method == "GET":
        return redirect("experiment", project=project.key, key=job.params["options"]["experiment"])
    form = ImportForm(
        posted(request), request.FILES or None, initial=job.params["options"] if job else None
    )

    def start() -> Job:
        spec = form.spec(ImportSpec)
        spec.check()
        return uploads.import_upload(
            project=project, file=request.FILES["file"], spec=spec, actor=request.actor
        )

    if started := attempt(form, start):
        return redirect(f"{request.path}?job={started.pk}")
    return render(request, "dashboard/import.html", {"form": form, "job": job})


@project_view()
def job_progress(request: ProjectRequest, project: Project, pk: int) -> HttpResponse:
    job = get_object_or_404(project.jobs, pk=pk)
    response = render(request, "components/job.html", {"job": job})
    if job.state not in jobs.OPEN:
        response["HX-Refresh"] = "true"
    return response


@project_view()
@require_POST
def job_cancel(request: ProjectRequest, project: Project, pk: int) -> HttpResponse:
    jobs.job_cancel(get_object_or_404(project.jobs, pk=pk))
    back = request.headers.get("Referer", "")
    return redirect(back if url_has_allowed_host_and_scheme(back, request.get_host()) else "/")
